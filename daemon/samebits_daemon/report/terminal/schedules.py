"""The table of `samebits schedules`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from rich.console import Console
from rich.text import Text

from samebits.records import Schedule, Sweep
from samebits_daemon.report.terminal.listings import cells, columns


def moment(at: datetime | None, timezone: str) -> str:
    """In the schedule's own zone, as its cron is."""
    if at is None:
        return ""
    try:
        local = at.astimezone(ZoneInfo(timezone))
    except (KeyError, ValueError, OSError):  # the daemon knows a zone that this machine does not
        local = at.astimezone(UTC)
    return f"{local:%Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def schedules_text(
    console: Console, schedules: Iterable[Schedule], sweeps: Mapping[str, Sweep]
) -> str:
    def row(schedule: Schedule) -> list[Text]:
        last = sweeps.get(schedule.last_sweep)
        return cells(
            schedule.name,
            schedule.cron + ", on change" * schedule.on_change,
            moment(schedule.next_at, schedule.timezone),
            f"{last.id} {last.state}" if last else "",
            schedule.baseline,
            ", ".join(schedule.request.suites),
        )

    header = ["name", "fires", "next", "last sweep", "baseline", "suites"]
    return columns(console, header, map(row, schedules))
