"""What the metrics need, beyond a sweep's own summary."""

from collections import Counter
from dataclasses import dataclass
from itertools import repeat

import sqlalchemy as sa

from samebits.records import Finding, Severity, Status, Sweep
from samebits_daemon.model.findings import affected_devices
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, plain_rows, upsert
from samebits_daemon.store.repositories.blocks import read_blocks, read_lanes
from samebits_daemon.store.repositories.sweeps import sweep_key
from samebits_daemon.store.schema import device_counts, findings, outcomes, sweeps


@dataclass(frozen=True)
class DeviceCounts:
    """By device id, over all configs."""

    observations: Counter[tuple[str, Status]]
    findings: Counter[tuple[str, Severity]]


def _count(connection: sa.Connection, sweep: int) -> DeviceCounts:
    counts = DeviceCounts(Counter(), Counter())
    gaps = sa.select(outcomes.c.number, outcomes.c.status).where(
        outcomes.c.sweep_key == sweep, outcomes.c.status != Status.OK.value
    )
    not_ok = {number: Status(status) for number, status in plain_rows(connection, gaps)}
    own_lanes = read_lanes(connection, sweep)
    for block in read_blocks(connection, list(own_lanes)):
        device = own_lanes[block.lane][0]
        if not_ok.keys().isdisjoint(block.numbers):
            counts.observations[device, Status.OK] += len(block.numbers)
        else:
            for status, count in Counter(map(not_ok.get, block.numbers)).items():
                counts.observations[device, status or Status.OK] += count
    records = sa.select(findings.c.record).where(findings.c.sweep_key == sweep)
    for record in connection.scalars(records.execution_options(yield_per=200)):
        found = decode(record, Finding)
        counts.findings.update(zip(affected_devices(found), repeat(found.severity)))
    return counts


@dataclass
class TotalsRepository:
    _database: Database

    def save_counts(self, sweep_id: str) -> None:
        """Count a sweep that is about to finish, so that no scrape has to."""
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            counts = _count(connection, key)
        rows = [
            [(*what, count) for what, count in part.items()]
            for part in (counts.observations, counts.findings)
        ]
        with self._database.writing() as connection:
            upsert(connection, device_counts, [{"sweep_key": key, "record": encode(rows)}])

    def count_by_device(self, sweep_id: str) -> DeviceCounts:
        """Return the saved counts. A sweep of store format 1 has none, and is read whole."""
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            saved = sa.select(device_counts.c.record).where(device_counts.c.sweep_key == key)
            if (record := connection.scalar(saved)) is None:
                return _count(connection, key)
        observed, found = decode(
            record, tuple[list[tuple[str, Status, int]], list[tuple[str, Severity, int]]]
        )
        return DeviceCounts(
            Counter({(device, status): count for device, status, count in observed}),
            Counter({(device, severity): count for device, severity, count in found}),
        )

    def sweep_following(self, schedule: str, sweep_id: str = "") -> Sweep | None:
        """Return the schedule's next sweep after this one, in any state. With no id, its oldest."""
        with self._database.reading() as connection:
            after = sweep_key(connection, sweep_id) if sweep_id else 0
            later = sa.select(sweeps.c.record).where(
                sweeps.c.schedule == schedule, sweeps.c.key > after
            )
            record = connection.scalar(later.order_by(sweeps.c.key).limit(1))
        return None if record is None else decode(record, Sweep)
