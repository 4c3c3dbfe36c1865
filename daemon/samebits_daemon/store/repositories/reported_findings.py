"""What each schedule has reported already."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from samebits.records import Finding, Waiver
from samebits_daemon.model.findings import covers
from samebits_daemon.model.reported_findings import ReportedFinding
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert
from samebits_daemon.store.schema import reported_findings

_NO_SCHEDULE = ""


def _put(connection: sa.Connection, schedule: str, seen: Iterable[ReportedFinding]) -> None:
    now = time.time()
    rows = [
        {
            "schedule": schedule,
            "finding_id": each.finding.id,
            "seen_at": now,
            "record": encode(each),
        }
        for each in seen
    ]
    upsert(connection, reported_findings, rows)


def mark_waived(connection: sa.Connection, waiver: Waiver) -> None:
    """Mark the findings it covers, so that they are reported when it ends, whenever that is."""
    query = reported_findings.select().where(reported_findings.c.schedule != _NO_SCHEDULE)
    rows = [
        row._asdict() | {"record": encode(replace(reported, waived=True))}
        for row in connection.execute(query).all()
        if covers(waiver, (reported := decode(row.record, ReportedFinding)).finding)
    ]
    upsert(connection, reported_findings, rows)


@dataclass
class ReportedFindingRepository:
    _database: Database

    def list_reported(self, schedule: str) -> list[ReportedFinding]:
        query = sa.select(reported_findings.c.record).where(
            reported_findings.c.schedule == schedule
        )
        with self._database.reading() as connection:
            return [decode(record, ReportedFinding) for record in connection.scalars(query).all()]

    def update_reported(
        self, schedule: str, seen: Iterable[ReportedFinding], forgotten: Sequence[str]
    ) -> None:
        """Add or replace those in `seen`, and remove those whose ids are in `forgotten`."""
        own = reported_findings.delete().where(reported_findings.c.schedule == schedule)
        with self._database.writing() as connection:
            for some in chunks(forgotten):
                connection.execute(own.where(reported_findings.c.finding_id.in_(some)))
            _put(connection, schedule, seen)

    def note_findings(self, findings: Iterable[Finding]) -> None:
        """Remember findings that belong to no sweep, so that a waiver can name them."""
        with self._database.writing() as connection:
            _put(connection, _NO_SCHEDULE, (ReportedFinding(finding=each) for each in findings))
