"""What the metrics need, beyond a sweep's own summary."""

from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import Finding, Severity, Status, Sweep
from samebits_daemon.model.findings import affected_devices
from samebits_daemon.store.db.codec import decode
from samebits_daemon.store.db.database import Database
from samebits_daemon.store.repositories.sweeps import sweep_key
from samebits_daemon.store.schema import findings, lanes, observations, sweeps


@dataclass(frozen=True)
class DeviceCounts:
    """By device id, over all configs."""

    observations: Counter[tuple[str, Status]]
    findings: Counter[tuple[str, Severity]]


@dataclass
class TotalsRepository:
    _database: Database

    def count_by_device(self, sweep_id: str) -> DeviceCounts:
        """Count by device. It reads the whole sweep, so cache the result."""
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
                found = decode(record, Finding)
                for device in affected_devices(found):
                    counts.findings[device, found.severity] += 1
        return counts

    def sweep_following(self, schedule: str, sweep_id: str = "") -> Sweep | None:
        """Return the schedule's next sweep after this one, in any state. With no id, its oldest."""
        with self._database.reading() as connection:
            after = sweep_key(connection, sweep_id) if sweep_id else 0
            later = sa.select(sweeps.c.record).where(
                sweeps.c.schedule == schedule, sweeps.c.key > after
            )
            record = connection.scalar(later.order_by(sweeps.c.key).limit(1))
        return None if record is None else decode(record, Sweep)
