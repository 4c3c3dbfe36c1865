"""What the metrics need, beyond a sweep's own summary."""

from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import Kind, Severity, Status, Sweep
from samebits_daemon.store.codec import decode
from samebits_daemon.store.database import Database
from samebits_daemon.store.schema import findings, lanes, observations, sweeps
from samebits_daemon.store.sweeps import sweep_key


@dataclass(frozen=True)
class DeviceCounts:
    """By device id, over all configs."""

    observations: Counter[tuple[str, Status]]
    findings: Counter[tuple[str, Severity]]


@dataclass(frozen=True)
class _Named:
    """The fields of a Finding that are counted: the others need not be decoded."""

    kind: Kind
    severity: Severity
    devices: tuple[str, ...]


class Totals:
    _database: Database

    def count_by_device(self, sweep_id: str) -> DeviceCounts:
        """It reads every observation and finding of the sweep, so keep the result."""
        counts = DeviceCounts(Counter(), Counter())
        # A column for each status: grouping by status would sort all the sweep's observations.
        each_status = [sa.func.count().filter(observations.c.status == s.value) for s in Status]
        by_device = sa.select(lanes.c.device, *each_status).join_from(lanes, observations)
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            query = by_device.where(lanes.c.sweep_key == key).group_by(lanes.c.device)
            for device, *row in connection.execute(query):
                for status, count in zip(Status, row, strict=True):
                    if count:
                        counts.observations[device, status] += count
            records = sa.select(findings.c.record).where(findings.c.sweep_key == key)
            for record in connection.scalars(records.execution_options(yield_per=2000)):
                found = decode(record, _Named)
                # The device that every other is held against would collect all their mismatches.
                named = found.devices[:-1] if found.kind is Kind.DEVICE_MISMATCH else found.devices
                for device in named:
                    counts.findings[device, found.severity] += 1
        return counts

    def oldest_sweep(self, schedule: str) -> Sweep | None:
        """Of those that are still kept, in any state."""
        first = sa.select(sa.func.min(sweeps.c.key)).where(sweeps.c.schedule == schedule)
        query = sa.select(sweeps.c.record).where(sweeps.c.key == first.scalar_subquery())
        with self._database.reading() as connection:
            record = connection.scalar(query)
        return None if record is None else decode(record, Sweep)
