"""What each schedule has reported already."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from samebits.records import Finding, Waiver
from samebits_daemon.model.findings import covers
from samebits_daemon.model.sightings import Sighting
from samebits_daemon.store.codec import decode, encode
from samebits_daemon.store.database import Database, chunks, upsert
from samebits_daemon.store.schema import sightings

_NO_SCHEDULE = ""


def _put(connection: sa.Connection, schedule: str, seen: Iterable[Sighting]) -> None:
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
    upsert(connection, sightings, rows)


def mark_waived(connection: sa.Connection, waiver: Waiver) -> None:
    """So that its findings are due again when it ends, even if no sweep runs before then."""
    query = sightings.select().where(sightings.c.schedule != _NO_SCHEDULE)
    rows = [
        row._asdict() | {"record": encode(replace(sighting, waived=True))}
        for row in connection.execute(query).all()
        if covers(waiver, (sighting := decode(row.record, Sighting)).finding)
    ]
    upsert(connection, sightings, rows)


class Sightings:
    _database: Database

    def list_sightings(self, schedule: str) -> list[Sighting]:
        query = sa.select(sightings.c.record).where(sightings.c.schedule == schedule)
        with self._database.reading() as connection:
            return [decode(record, Sighting) for record in connection.scalars(query).all()]

    def update_sightings(
        self, schedule: str, seen: Iterable[Sighting], forgotten: Sequence[str]
    ) -> None:
        """Add or replace some, and remove those of the findings with these ids."""
        own = sightings.delete().where(sightings.c.schedule == schedule)
        with self._database.writing() as connection:
            for some in chunks(forgotten):
                connection.execute(own.where(sightings.c.finding_id.in_(some)))
            _put(connection, schedule, seen)

    def note_findings(self, findings: Iterable[Finding]) -> None:
        """Remember findings that belong to no sweep, so that a waiver can name them."""
        with self._database.writing() as connection:
            _put(connection, _NO_SCHEDULE, (Sighting(finding=each) for each in findings))
