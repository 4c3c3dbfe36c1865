"""Measurements that later sweeps reuse: references, and distances between results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import Check
from samebits_daemon.model.evidence import DISTANCE_METHOD, Measured, Reference
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert, upsert_in_bulk
from samebits_daemon.store.schema import distances, reference_results


@dataclass
class MeasureRepository:
    _database: Database

    def get_references(
        self, origin: str, case_ids: Iterable[str]
    ) -> dict[tuple[str, Check], Reference]:
        """Return the references by case id and check."""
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

    def get_distances(self, results: Sequence[str]) -> dict[tuple[str, str], Measured]:
        """Return the stored distances from these results to any others, by (result, other)."""
        with self._database.reading() as connection:
            found = {
                (result, other): decode(record, Measured)
                for some in chunks(results)
                for result, other, record in connection.execute(
                    distances.select().where(distances.c.digest.in_(some))
                ).all()
            }
        return {pair: each for pair, each in found.items() if each.method == DISTANCE_METHOD}

    def put_distances(self, mapping: Mapping[tuple[str, str], Measured]) -> None:
        rows = [(*pair, encode(measured)) for pair, measured in mapping.items()]
        with self._database.writing() as connection:
            upsert_in_bulk(connection, distances, rows)
