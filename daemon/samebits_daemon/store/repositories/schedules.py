"""What a schedule remembers between its sweeps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from samebits.records import Device
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, upsert
from samebits_daemon.store.schema import schedules, sweeps


@dataclass(frozen=True)
class Expected:
    """A device that a schedule expects, and when it last saw it."""

    device: Device
    seen_at: datetime


@dataclass(frozen=True, kw_only=True)
class ScheduleState:
    """A schedule's stored state. It survives restarts and the deletion of old sweeps."""

    timing: tuple[str, str] = ("", "")  # the cron and zone that `fired_until` refers to
    fired_until: datetime | None = None  # all firings up to this time are dealt with
    expected: dict[str, Expected] = field(default_factory=dict)  # by id
    proven: tuple[str, ...] = ()  # globs that once matched a device, and so are not typos
    # The next two hold a digest of each device's software, by device id.
    known: dict[str, str] | None = None  # as the last sweep found it; None before any probe
    answered: dict[str, str] = field(default_factory=dict)  # changes that have started a sweep


def _read(connection: sa.Connection, name: str) -> ScheduleState:
    record = connection.scalar(sa.select(schedules.c.record).where(schedules.c.name == name))
    return ScheduleState() if record is None else decode(record, ScheduleState)


@dataclass
class ScheduleRepository:
    _database: Database

    def schedule_state(self, name: str) -> ScheduleState:
        with self._database.reading() as connection:
            return _read(connection, name)

    def update_schedule_state(
        self, name: str, change: Callable[[ScheduleState], ScheduleState]
    ) -> ScheduleState:
        """Read, change and write in one transaction, since the scheduler and a sweep both write."""
        with self._database.writing() as connection:
            state = change(_read(connection, name))
            upsert(connection, schedules, [{"name": name, "record": encode(state)}])
        return state

    def last_sweep_ids(self) -> dict[str, str]:
        """Return the id of each schedule's newest sweep, finished or not."""
        newest = sa.select(sa.func.max(sweeps.c.key)).group_by(sweeps.c.schedule)
        query = sa.select(sweeps.c.schedule, sweeps.c.id).where(sweeps.c.key.in_(newest))
        with self._database.reading() as connection:
            return {row.schedule: row.id for row in connection.execute(query)}
