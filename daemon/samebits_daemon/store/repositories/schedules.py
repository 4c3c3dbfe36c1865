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
    """A device, as and when a schedule last found it."""

    device: Device
    seen_at: datetime


@dataclass(frozen=True, kw_only=True)
class ScheduleState:
    """It outlives restarts, and the sweeps that retention deletes."""

    timing: tuple[str, str] = ("", "")  # the cron and zone that `fired_until` goes by
    fired_until: datetime | None = None  # no firing up to then is owed
    expected: dict[str, Expected] = field(default_factory=dict)  # by id
    proven: tuple[str, ...] = ()  # globs that once matched a device, so are no typing mistakes
    # The software of each device, by id:
    known: dict[str, str] | None = None  # as the last sweep found it; None before any probe
    answered: dict[str, str] = field(default_factory=dict)  # changes that have started a sweep


def _read(connection: sa.Connection, name: str) -> ScheduleState:
    record = connection.scalar(sa.select(schedules.c.record).where(schedules.c.name == name))
    return ScheduleState() if record is None else decode(record, ScheduleState)


@dataclass
class ScheduleRepository:
    _database: Database

    def schedule_memory(self, name: str) -> ScheduleState:
        with self._database.reading() as connection:
            return _read(connection, name)

    def change_schedule_memory(
        self, name: str, change: Callable[[ScheduleState], ScheduleState]
    ) -> ScheduleState:
        """In one transaction: the scheduler and a running sweep both write here."""
        with self._database.writing() as connection:
            memory = change(_read(connection, name))
            upsert(connection, schedules, [{"name": name, "record": encode(memory)}])
        return memory

    def last_sweep_ids(self) -> dict[str, str]:
        """Each schedule's newest, finished or not."""
        newest = sa.select(sa.func.max(sweeps.c.key)).group_by(sweeps.c.schedule)
        query = sa.select(sweeps.c.schedule, sweeps.c.id).where(sweeps.c.key.in_(newest))
        with self._database.reading() as connection:
            return {row.schedule: row.id for row in connection.execute(query)}
