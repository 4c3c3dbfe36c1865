"""What is measured once for every later sweep: references, and distances between digests."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from samebits.records import Check
from samebits_daemon.model.evidence import Distance, Reference
from samebits_daemon.store.codec import decode, encode
from samebits_daemon.store.database import Database, chunks, upsert
from samebits_daemon.store.schema import distances, reference_results

_DISTANCE = sa.select(distances.c.record).where(
    distances.c.digest == sa.bindparam("a"), distances.c.other_digest == sa.bindparam("b")
)


class Measures:
    _database: Database

    def get_references(
        self, origin: str, case_ids: Iterable[str]
    ) -> dict[tuple[str, Check], Reference]:
        """By case and check."""
        query = sa.select(reference_results.c.record).where(reference_results.c.origin == origin)
        with self._database.reading() as connection:
            found = [
                decode(record, Reference)
                for some in chunks(list(case_ids))
                for record in connection.scalars(query.where(reference_results.c.case_id.in_(some)))
            ]
        return {(reference.case, reference.check): reference for reference in found}

    def put_references(self, origin: str, references: Iterable[Reference]) -> None:
        rows = [
            {
                "origin": origin,
                "case_id": reference.case,
                "check_name": str(reference.check),
                "record": encode(reference),
            }
            for reference in references
        ]
        with self._database.writing() as connection:
            upsert(connection, reference_results, rows)

    def get_distance(self, a: str, b: str) -> Distance | None:
        """How far result `a` is from result `b`. The order matters."""
        with self._database.reading() as connection:
            record = connection.scalar(_DISTANCE, {"a": a, "b": b})
        return None if record is None else decode(record, Distance)

    def put_distances(self, mapping: Mapping[tuple[str, str], Distance]) -> None:
        rows = [
            {"digest": a, "other_digest": b, "record": encode(distance)}
            for (a, b), distance in mapping.items()
        ]
        with self._database.writing() as connection:
            upsert(connection, distances, rows)
