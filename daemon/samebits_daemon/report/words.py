"""Small pieces of wording, and the one place where users' text is made safe for a terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from samebits.records import (
    ConfigSummary,
    Coverage,
    Device,
    ErrorSize,
    Finding,
    Severity,
    Soak,
    Status,
    Sweep,
)
from samebits_daemon.model.findings import NO_VERDICT, fails
from samebits_daemon.model.names import count, is_printable

OUTCOMES = {  # by exit status, each with its style
    0: ("Passed:", "bold green"),
    1: ("Failed:", "bold red"),
    3: ("Incomplete:", "bold magenta"),
}
# A report never calls a gap an error, since that is a finding's severity.
GAPS = {
    Status.ERROR: "raised",
    Status.CRASHED: "crashed",
    Status.TIMEOUT: "timed out",
    Status.LOST: "lost",
    Status.REFUSED: "refused",
    Status.UNSUPPORTED: "unsupported",
}


def gaps(ran: Coverage) -> list[str]:
    """Such as "2 raised", for each way in which observations gave no result."""
    return [f"{getattr(ran, each):,} {word}" for each, word in GAPS.items() if getattr(ran, each)]


def printable(text: str) -> str:
    """Control characters, which could redraw the screen, become visible escapes."""
    if is_printable(text):
        return text
    return "".join(char if is_printable(char) else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def some_of(names: Iterable[str], most: int) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return ", ".join(distinct[:most]) + rest


def took(sweep: Sweep) -> str:
    """How long a finished sweep ran, or ""."""
    if sweep.started_at is None or sweep.finished_at is None:
        return ""
    seconds = (sweep.finished_at - sweep.started_at).total_seconds()
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def moment(at: datetime) -> str:
    """In the reader's time zone."""
    try:
        at = at.astimezone()
    except (OverflowError, ValueError):  # a waiver may last until the calendar ends
        return f"{at:%Y-%m-%d}"
    return f"{at:%Y-%m-%d %H:%M}"


def created(sweep: Sweep) -> str:
    return moment(sweep.created_at)


def at_or_above(findings: Iterable[Finding], fail_on: Severity) -> tuple[int, str]:
    """How many findings fail a run, as a number and in words."""
    failing = sum(fails(each, fail_on) for each in findings)
    return (
        failing,
        f"{count(failing, 'finding') if failing else 'no finding'} at or above {fail_on}",
    )


def findings_with(severity: Severity, configs: Iterable[ConfigSummary]) -> int:
    """How many findings of this severity these configs have, waived ones included."""
    return sum(n.count for config in configs for n in config.findings if n.severity is severity)


def waived(findings: Iterable[Finding]) -> list[str]:
    number = sum(bool(each.waiver) for each in findings)
    return [f"{count(number, 'finding')} waived"] if number else []


def left_out(sweep: Sweep) -> list[str]:
    """What ran without an accuracy verdict, and what never ran."""
    unjudged, cases = sweep.coverage.unjudged, sweep.coverage.left_out
    said = [f"{unjudged:,} got {NO_VERDICT}"] if unjudged else []
    return said + ([f"{count(cases, 'case')} did not fit the budget"] if cases else [])


def subject(sweep: Sweep) -> str:
    """What was swept."""
    request = sweep.request
    if request.cases_from:
        return f"cases of {request.cases_from}"
    return ", ".join(suite.rpartition("/")[2] for suite in request.suites) or "quick"


def hardware(device: Device) -> str:
    return f"{device.model} ({device.architecture})" if device.architecture else device.model


def error_sizes(sweep: Sweep) -> list[str]:
    return list(map(_error_size, sweep.errors))


def _error_size(error: ErrorSize) -> str:
    where = f"{error.dtype}, {error.workload}"
    size = f"{error.output} is off by up to {error.max_abs:.2g} in {error.scale:.3g}"
    if error.top_compared:
        changed = f"{error.top_changed:,} of {count(error.top_compared, 'position')}"
        return f"{where}: the top choice changes at {changed}; {size}"
    units = NO_VERDICT if error.error_units is None else f"{error.error_units:.2g} error units"
    return f"{where}: {size} ({units}, the most in this dtype)"


def soak_totals(sweep: Sweep) -> list[str]:
    """All devices together, and then each that had a wrong repeat."""

    def clean(devices: Sequence[Soak]) -> str:
        good, repeats = sum(d.clean for d in devices), sum(d.repeats for d in devices)
        where = count(len(devices), "device") if devices[1:] else devices[0].device
        return f"{good:,} of {count(repeats, 'repeat')} clean on {where}"

    if not sweep.soak[1:]:
        return [clean([each]) for each in sweep.soak]
    fewest = min(sweep.soak, key=lambda each: each.repeats)
    lines = [f"{clean(sweep.soak)}; the fewest were {fewest.repeats:,}, on {fewest.device}"]
    return lines + [clean([each]) for each in sweep.soak if each.clean < each.repeats]
