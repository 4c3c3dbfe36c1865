"""Limits the store's size by deleting old sweeps and tensors."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import State, Sweep, Waiver
from samebits_daemon.model.names import count
from samebits_daemon.store import schema
from samebits_daemon.store.db.codec import decode
from samebits_daemon.store.db.database import Database, chunks
from samebits_daemon.store.repositories.manifests import Manifest, manifest_of
from samebits_daemon.store.schema import cases, distances, frozen, sweep_cases, sweeps
from samebits_daemon.tensors.blob_store import BlobStore

_DAY = 86_400
_REPORTED_FINDING_DAYS = 400  # longer than any schedule's period, or old findings would alert again


@dataclass(frozen=True, kw_only=True)
class Retention:
    keep_days: float = 90
    keep_sweeps: int = 200  # of each schedule
    max_tensor_gib: float = 20


@dataclass(frozen=True)
class _Sorted:
    """The keys of all sweeps, newest first, by what pruning does with them."""

    needed: list[int]  # kept at any age, with all their tensors
    kept: list[int]
    old: list[int]


def _sort(connection: sa.Connection, retention: Retention, now: float) -> _Sorted:
    columns = (sweeps.c.key, sweeps.c.id, sweeps.c.schedule, sweeps.c.state, sweeps.c.finished_at)
    newest_first = (sweeps.c.finished_at.desc().nulls_first(), sweeps.c.key.desc())
    rows = connection.execute(sa.select(*columns).order_by(*newest_first)).all()
    pinned = {
        key
        for table in (schema.baselines, schema.suspects)
        for key in connection.scalars(sa.select(table.c.sweep_key))
    }
    unfinished = connection.scalars(
        sa.select(sweeps.c.record).where(sweeps.c.finished_at.is_(None))
    )
    requests = [decode(record, Sweep).request for record in unfinished]
    awaited = {each for request in requests for each in (request.baseline, request.cases_from)}

    found = _Sorted([], [], [])
    seen: Counter[tuple[str, str]] = Counter()
    for key, sweep_id, schedule, state, finished_at in rows:
        # The metrics need each schedule's newest judged sweep, and its newest complete one.
        ranks = ["finished"] * (finished_at is not None)
        ranks += ["judged"] * (state in (State.COMPLETE, State.PARTIAL))
        ranks += ["complete"] * (state == State.COMPLETE)
        seen.update((schedule, rank) for rank in ranks)
        newest = not ranks or any(seen[schedule, rank] == 1 for rank in ranks)
        if newest or key in pinned or sweep_id in awaited:
            found.needed.append(key)
        elif seen[schedule, "finished"] > retention.keep_sweeps:
            found.old.append(key)
        else:
            aged = now - finished_at > retention.keep_days * _DAY
            (found.old if aged else found.kept).append(key)
    return found


def _drop_unused_cases(connection: sa.Connection) -> None:
    used = set(connection.scalars(sa.select(sweep_cases.c.case_key).distinct()))
    for origin, workload, dtype, record in connection.execute(frozen.select()).all():
        if used.intersection(keys := decode(record, list[int])):
            used.update(keys)  # a workload's samples are frozen together
        else:
            entry = (frozen.c.origin == origin, frozen.c.workload == workload)
            connection.execute(frozen.delete().where(*entry, frozen.c.dtype == dtype))
    unused = [key for key in connection.scalars(sa.select(cases.c.key)) if key not in used]
    for some in chunks(unused):
        connection.execute(cases.delete().where(cases.c.key.in_(some)))
    references, lists = schema.reference_results, schema.workload_lists
    of_a_case = sa.exists().where(cases.c.id == references.c.case_id)
    connection.execute(references.delete().where(~of_a_case))
    connection.execute(lists.delete().where(~sa.exists().where(frozen.c.origin == lists.c.origin)))


def _drop_stale_notes(connection: sa.Connection, retention: Retention, now: float) -> None:
    long_ago = now - max(retention.keep_days, _REPORTED_FINDING_DAYS) * _DAY
    connection.execute(
        schema.reported_findings.delete().where(schema.reported_findings.c.seen_at < long_ago)
    )
    waivers = schema.waivers
    for waiver_id, record in connection.execute(sa.select(waivers.c.id, waivers.c.record)).all():
        if now - decode(record, Waiver).expires_at.timestamp() > retention.keep_days * _DAY:
            connection.execute(waivers.delete().where(waivers.c.id == waiver_id))


@dataclass
class Pruner:
    _database: Database
    _tensors: BlobStore

    def prune(self, retention: Retention, *, now: float | None = None) -> str:
        """Delete what is over these limits.

        Return a summary, which is empty if nothing was done.
        """
        now = time.time() if now is None else now
        with self._tensors.alone() as alone:
            if not alone:
                return "nothing was deleted, since another process is using the store"
            with self._database.writing() as connection:
                order = _sort(connection, retention, now)
                for some in chunks(order.old):
                    connection.execute(sweeps.delete().where(sweeps.c.key.in_(some)))
                # A sweep running from another home may have frozen cases that it has not listed
                # yet.
                running = sa.select(sweeps.c.key).where(sweeps.c.state == State.RUNNING.value)
                if connection.scalar(running.limit(1)) is None:
                    _drop_unused_cases(connection)
                _drop_stale_notes(connection, retention, now)
            freed, excess = self._prune_tensors(order, int(retention.max_tensor_gib * 2**30))
        said = []
        if order.old or freed:
            tensors = f"{count(len(freed), 'tensor')} ({sum(freed) / 2**20:,.1f} MiB)"
            said.append(f"deleted {count(len(order.old), 'sweep')} and {tensors}")
        if excess:
            said.append(
                f"the tensors of baselines, suspects and the newest sweeps are"
                f" {excess / 2**20:,.1f} MiB over max_tensor_gib, and are kept"
            )
        return "; ".join(said)

    def _manifests(self, keys: Iterable[int]) -> Iterator[Manifest]:
        return (manifest_of(self._database, key) for key in keys)

    def _prune_tensors(self, order: _Sorted, most: int) -> tuple[list[int], int]:
        """Return the sizes of the deleted tensors, and the bytes by which needed ones are over."""
        with self._database.trouble():
            unclaimed = self._tensors.sizes()
        present = set(unclaimed)
        room = most
        for manifest in self._manifests(order.needed):
            room -= sum(unclaimed.pop(d, 0) for d in (*manifest.inputs, *manifest.results))
        excess = max(-room, 0)
        # Keep inputs before results: they are enough to explain a finding and redo its results.
        for part in ("inputs", "results"):
            for manifest in self._manifests(order.kept):
                digests = getattr(manifest, part)
                size = sum(unclaimed.get(digest, 0) for digest in digests)
                if size > max(room, 0) or not unclaimed:
                    break
                room -= sum(unclaimed.pop(digest, 0) for digest in digests)
        with self._database.trouble():
            self._tensors.remove(unclaimed)
        if unclaimed:
            self._drop_distances(present - unclaimed.keys())
        return list(unclaimed.values()), excess

    def _drop_distances(self, present: set[str]) -> None:
        with self._database.writing() as connection:
            for column in (distances.c.digest, distances.c.other_digest):
                gone = set(connection.scalars(sa.select(column).distinct())) - present
                for some in chunks(list(gone), 10_000):
                    connection.execute(distances.delete().where(column.in_(some)))
