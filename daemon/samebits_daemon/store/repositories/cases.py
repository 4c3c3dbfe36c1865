"""Frozen cases: those made from each suite, and those that each sweep ran."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import State
from samebits_daemon.model.cases import Case, WorkloadInfo
from samebits_daemon.store import schema
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert, upsert_in_bulk
from samebits_daemon.store.repositories.sweeps import sweep_key
from samebits_daemon.store.schema import frozen, sweep_cases, workload_lists

_table = schema.cases
_JUDGED = (State.COMPLETE.value, State.PARTIAL.value)


def case_keys(connection: sa.Connection, case_ids: Iterable[str]) -> dict[str, int]:
    keys: dict[str, int] = {}
    for some in chunks(list(case_ids)):
        query = sa.select(_table.c.id, _table.c.key).where(_table.c.id.in_(some))
        keys.update((case_id, key) for case_id, key in connection.execute(query).all())
    return keys


def cases_by_key(connection: sa.Connection, keys: Iterable[int]) -> dict[int, Case]:
    found: dict[int, Case] = {}
    for some in chunks(list(keys)):
        query = sa.select(_table.c.key, _table.c.record).where(_table.c.key.in_(some))
        rows = connection.execute(query).all()
        found.update((key, decode(record, Case)) for key, record in rows)
    return found


def keys_of_sweep(
    connection: sa.Connection, sweep: int, workloads: Container[str] | None = None
) -> Sequence[int]:
    query = sa.select(sweep_cases.c.case_key).where(sweep_cases.c.sweep_key == sweep)
    if workloads is not None:
        named = query.add_columns(_table.c.workload).join(_table).order_by(sweep_cases.c.position)
        return [key for key, name in connection.execute(named).all() if name in workloads]
    return connection.scalars(query.order_by(sweep_cases.c.position)).all()


def _put(connection: sa.Connection, cases: Iterable[Case]) -> dict[str, int]:
    """Write the cases that are new or changed, and return the keys of all of them."""
    records = {case.id: (case, encode(case)) for case in cases}
    keys: dict[str, int] = {}
    for some in chunks(list(records)):
        query = sa.select(_table.c.id, _table.c.key, _table.c.record).where(_table.c.id.in_(some))
        for case_id, key, record in connection.execute(query).all():
            if record == records[case_id][1]:
                keys[case_id] = key
                del records[case_id]
    rows = [
        {"id": case.id, "workload": case.workload, "dtype": case.dtype, "record": record}
        for case, record in records.values()
    ]
    upsert(connection, _table, rows, by=["id"])
    return keys | case_keys(connection, records)


@dataclass
class CaseRepository:
    """Stores cases. An `origin` is the caller's name for one version of one suite."""

    _database: Database

    def get_workloads(self, origin: str) -> tuple[WorkloadInfo, ...] | None:
        query = sa.select(workload_lists.c.record).where(workload_lists.c.origin == origin)
        with self._database.reading() as connection:
            record = connection.scalar(query)
        return None if record is None else decode(record, tuple[WorkloadInfo, ...])

    def put_workloads(self, origin: str, workloads: Iterable[WorkloadInfo]) -> None:
        row = {"origin": origin, "record": encode(tuple(workloads))}
        with self._database.writing() as connection:
            upsert(connection, workload_lists, [row])

    def get_frozen(self, origin: str) -> dict[tuple[str, str], tuple[Case, ...]]:
        """Return the cases by workload and requested dtype, in sample order."""
        with self._database.reading() as connection:
            rows = connection.execute(frozen.select().where(frozen.c.origin == origin)).all()
            keys = {(row.workload, row.dtype): decode(row.record, list[int]) for row in rows}
            found = cases_by_key(connection, {key for some in keys.values() for key in some})
        return {name: tuple(found[key] for key in some) for name, some in keys.items()}

    def put_frozen(self, origin: str, mapping: Mapping[tuple[str, str], Sequence[Case]]) -> None:
        """Replace these entries, and leave the origin's others."""
        with self._database.writing() as connection:
            keys = _put(connection, (case for some in mapping.values() for case in some))
            rows = [
                {
                    "origin": origin,
                    "workload": workload,
                    "dtype": dtype,
                    "record": encode([keys[case.id] for case in some]),
                }
                for (workload, dtype), some in mapping.items()
            ]
            upsert(connection, frozen, rows)

    def set_cases(self, sweep_id: str, cases: Sequence[Case]) -> None:
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            keys = _put(connection, cases)
            connection.execute(sweep_cases.delete().where(sweep_cases.c.sweep_key == sweep))
            in_order = enumerate(dict.fromkeys(keys[case.id] for case in cases))
            upsert_in_bulk(connection, sweep_cases, [(sweep, *each) for each in in_order])

    def get_cases(self, sweep_id: str) -> list[Case]:
        with self._database.reading() as connection:
            keys = keys_of_sweep(connection, sweep_key(connection, sweep_id))
            found = cases_by_key(connection, keys)
        return [found[key] for key in keys]

    def last_swept(self, schedule: str) -> dict[str, int]:
        """Return, by case id, the key of the schedule's last judged sweep of it.

        Higher is later.
        """
        sweeps = schema.sweeps
        own = (sweeps.c.schedule == schedule, sweeps.c.state.in_(_JUDGED))
        query = sa.select(_table.c.id, sa.func.max(sweeps.c.key)).select_from(sweep_cases)
        query = query.join(sweeps).join(_table).where(*own).group_by(_table.c.id)
        with self._database.reading() as connection:
            return {row[0]: row[1] for row in connection.execute(query).all()}

    def workload_names(self, sweep_id: str) -> list[str]:
        names = sa.select(_table.c.workload).join(sweep_cases).distinct()
        with self._database.reading() as connection:
            own = sweep_cases.c.sweep_key == sweep_key(connection, sweep_id)
            return sorted(connection.scalars(names.where(own)))

    def cases_by_id(self, case_ids: Iterable[str]) -> dict[str, Case]:
        """Return those of the cases that are stored, by id."""
        with self._database.reading() as connection:
            found = cases_by_key(connection, case_keys(connection, case_ids).values())
        return {case.id: case for case in found.values()}
