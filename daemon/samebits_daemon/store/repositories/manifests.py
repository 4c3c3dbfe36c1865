"""Lists the tensors that a sweep uses. That reads every outcome, so the list is stored."""

from dataclasses import dataclass

import sqlalchemy as sa

from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.plan import Plan
from samebits_daemon.store.db.codec import decode, encode, unpack_runs
from samebits_daemon.store.db.database import Database, upsert
from samebits_daemon.store.repositories.cases import cases_by_key, keys_of_sweep
from samebits_daemon.store.schema import (
    cases,
    manifests,
    outcomes,
    plans,
    reference_results,
    sweep_cases,
    sweeps,
)

_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Manifest:
    inputs: list[str]
    results: list[str]  # including the references of its cases


def manifest_of(database: Database, sweep: int) -> Manifest:
    with database.reading() as connection:
        record = connection.scalar(
            sa.select(manifests.c.record).where(manifests.c.sweep_key == sweep)
        )
        if record is not None:
            return Manifest(*map(_unpacked, decode(record, tuple[bytes, bytes])))
        finished = connection.scalar(sa.select(sweeps.c.finished_at).where(sweeps.c.key == sweep))
        made = Manifest(_inputs(connection, sweep), _results(connection, sweep))
    if finished is not None:
        record = encode([bytes.fromhex("".join(part)) for part in (made.inputs, made.results)])
        with database.writing() as connection:
            upsert(connection, manifests, [{"sweep_key": sweep, "record": record}])
    return made


def _unpacked(packed: bytes) -> list[str]:
    return packed.hex(" ", _DIGEST_BYTES).split()


def _inputs(connection: sa.Connection, sweep: int) -> list[str]:
    own = cases_by_key(connection, keys_of_sweep(connection, sweep)).values()
    record = connection.scalar(sa.select(plans.c.record).where(plans.c.sweep_key == sweep))
    suites = decode(record, Plan).suites if record else ()
    of_suites = {digest for suite in suites for digest in suite.tensors}
    return list(of_suites.union(*(case.files for case in own)))


def _results(connection: sa.Connection, sweep: int) -> list[str]:
    found: set[str] = set()
    own = sa.select(outcomes.c.digest, outcomes.c.detail).where(outcomes.c.sweep_key == sweep)
    for digest, detail in connection.execute(own.distinct()):
        runs, _ = unpack_runs(0, digest, detail)
        found.update(runs.kept, [runs.canonical])
        found.update(one for form in runs.variants for one in (form.plain, *form.results))
    own_cases = sa.select(cases.c.id).join(sweep_cases).where(sweep_cases.c.sweep_key == sweep)
    theirs = sa.select(reference_results.c.record).where(reference_results.c.case_id.in_(own_cases))
    for reference in (decode(record, Reference) for record in connection.scalars(theirs)):
        floors = reference.element_floors
        found.update([reference.digest, floors.digest if floors else ""])
    return list(found - {""})
