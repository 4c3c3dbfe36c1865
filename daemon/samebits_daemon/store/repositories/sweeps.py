"""Sweeps, with their plans and devices."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sqlalchemy as sa

from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Device, State, Sweep
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import schema
from samebits_daemon.store.db import paging
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database
from samebits_daemon.store.db.ownership import Ownership
from samebits_daemon.store.schema import plans, sweeps

LATEST = "latest"
_UNFINISHED = [state.value for state in State if not state.finished]
_KEY_BY_ID = sa.select(sweeps.c.key).where(sweeps.c.id == sa.bindparam("id"))


def sweep_key(connection: sa.Connection, sweep_id: str) -> int:
    """The key for an id, a unique prefix of one, or "latest". Raises NotFoundError."""
    if not sweep_id or not sweep_id.isprintable():
        raise NotFoundError(f"there is no sweep {sweep_id!r}")
    if sweep_id == LATEST:
        key = connection.scalar(sa.select(sa.func.max(sweeps.c.key)))
        if key is None:
            raise NotFoundError("there are no sweeps yet")
        return int(key)
    if (key := connection.scalar(_KEY_BY_ID, {"id": sweep_id})) is not None:
        return int(key)
    begins = sa.func.substr(sweeps.c.id, 1, len(sweep_id)) == sweep_id
    newest = sa.select(sweeps.c.key, sweeps.c.id).where(begins).order_by(sweeps.c.key.desc())
    found = connection.execute(newest.limit(4)).all()
    if not found:
        raise NotFoundError(f"there is no sweep {sweep_id!r}")
    if len(found) > 1:
        some = ", ".join(row.id for row in found[:3]) + (", ..." if found[3:] else "")
        raise NotFoundError(f"several sweeps begin with {sweep_id!r}: {some}")
    return int(found[0].key)


def paged_sweep(
    connection: sa.Connection, sweep_id: str, token: str, listing: str, *patterns: str
) -> tuple[int, tuple[str, ...]]:
    """Return the key of the sweep that a page belongs to, and the rest of its token."""
    key = sweep_key(connection, sweep_id)
    if not token:
        return key, ()
    first, *rest = paging.read_token(token, listing, paging.NUMBER, *patterns)
    # "latest" stays the sweep that it meant on the first page.
    if int(first) != key and sweep_id != LATEST:
        raise paging.bad_token(token)
    return int(first), tuple(rest)


def _columns(sweep: Sweep) -> dict[str, Any]:
    return {
        "schedule": sweep.schedule,
        "state": str(sweep.state),
        "finished_at": sweep.finished_at.timestamp() if sweep.finished_at else None,
        "record": encode(sweep),
    }


def read_sweep(connection: sa.Connection, key: int) -> Sweep:
    query = sa.select(sweeps.c.record).where(sweeps.c.key == key)
    return decode(connection.execute(query).scalar_one(), Sweep)


@dataclass
class SweepRepository:
    _database: Database
    _ownership: Ownership

    def create_sweep(self, sweep: Sweep, plan: Plan) -> None:
        """Add a sweep. This object owns it until a finished state is saved."""
        row = _columns(sweep) | {"id": sweep.id, "cancel_requested": False}
        taken = False
        try:
            with self._database.writing() as connection:
                # Lock it before it is visible, or another process could claim it as abandoned.
                exists = connection.scalar(_KEY_BY_ID, {"id": sweep.id}) is not None
                if exists or not (taken := self._ownership.take(sweep.id)):
                    raise InvalidRequestError(f"there is a sweep {sweep.id!r} already")
                connection.execute(sweeps.insert(), row)
                key = sweep_key(connection, sweep.id)
                connection.execute(plans.insert(), {"sweep_key": key, "record": encode(plan)})
        except BaseException:
            if taken:
                self._ownership.release(sweep.id)
            raise
        if sweep.state.finished:
            self._ownership.retire(sweep.id)

    def save_sweep(self, sweep: Sweep, along: Callable[[], object] = lambda: None) -> None:
        """Save the sweep. Whatever `along` writes to the store is in the same transaction."""
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep.id)
            connection.execute(sweeps.update().where(sweeps.c.key == key), _columns(sweep))
            along()
        if sweep.state.finished:
            self._ownership.retire(sweep.id)

    def save_plan(self, sweep_id: str, plan: Plan) -> None:
        with self._database.writing() as connection:
            own = plans.update().where(plans.c.sweep_key == sweep_key(connection, sweep_id))
            connection.execute(own, {"record": encode(plan)})

    def discard_verdicts(self, sweep_id: str) -> None:
        """Remove the partial results of judging that was interrupted."""
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            for table in (schema.findings, schema.error_units, schema.diffs, schema.device_counts):
                connection.execute(table.delete().where(table.c.sweep_key == key))

    def keep_reserve(self) -> None:
        """Reserve a little disk space, which is freed when the disk is full."""
        self._database.reserve.keep()

    def discard_sweep(self, sweep_id: str) -> None:
        """Remove a sweep and its results. Its frozen cases stay."""
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            whole_id = read_sweep(connection, key).id
            connection.execute(sweeps.delete().where(sweeps.c.key == key))
        self._ownership.retire(whole_id)

    def get_sweep(self, sweep_id: str) -> Sweep:
        with self._database.reading() as connection:
            return read_sweep(connection, sweep_key(connection, sweep_id))

    def get_plan(self, sweep_id: str) -> Plan:
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            query = sa.select(plans.c.record).where(plans.c.sweep_key == key)
            return decode(connection.execute(query).scalar_one(), Plan)

    def page_sweeps(self, size: int, token: str = "") -> paging.Page[Sweep]:
        """Return one page of sweeps, newest first."""
        paging.check_size(size)
        query = sa.select(sweeps.c.key, sweeps.c.record).order_by(sweeps.c.key.desc())
        if token:
            (last,) = paging.read_token(token, "sweeps", paging.NUMBER)
            query = query.where(sweeps.c.key < int(last))
        with self._database.reading() as connection:
            rows = connection.execute(query.limit(size + 1)).all()
        following = paging.make_token("sweeps", rows[size - 1].key) if rows[size:] else ""
        return [decode(row.record, Sweep) for row in rows[:size]], following

    def list_sweeps(self, *, limit: int | None = None) -> Iterator[Sweep]:
        """Iterate over the sweeps, newest first."""
        if limit is not None and limit < 0:
            raise InvalidRequestError(f"limit must be 0 or more, not {limit}")
        size = min(limit or 200, 200)
        return islice(paging.follow(lambda token: self.page_sweeps(size, token)), limit)

    def newest_sweeps(self, states: Iterable[State]) -> list[Sweep]:
        """For each schedule, its most recently finished sweep among those states."""
        age = sa.func.row_number().over(
            partition_by=sweeps.c.schedule,
            order_by=(sweeps.c.finished_at.desc().nulls_last(), sweeps.c.key.desc()),
        )
        among = sweeps.c.state.in_(paging.values(states, State))
        ranked = sa.select(sweeps.c.key, age.label("age")).where(among).subquery()
        newest = sweeps.c.key.in_(sa.select(ranked.c.key).where(ranked.c.age == 1))
        query = sa.select(sweeps.c.record).where(newest).order_by(sweeps.c.schedule)
        with self._database.reading() as connection:
            return [decode(record, Sweep) for record in connection.scalars(query).all()]

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask the sweep's owner to end it, and return at once."""
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            unfinished = sweeps.update().where(sweeps.c.key == key, sweeps.c.state.in_(_UNFINISHED))
            connection.execute(unfinished.values(cancel_requested=True))
            return read_sweep(connection, key)

    def cancel_requested(self, sweep_id: str) -> bool:
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            query = sa.select(sweeps.c.cancel_requested).where(sweeps.c.key == key)
            return bool(connection.scalar(query))

    def unfinished_sweep(self, schedule: str) -> Sweep | None:
        """Return the schedule's oldest sweep that is queued or running."""
        own = (sweeps.c.state.in_(_UNFINISHED), sweeps.c.schedule == schedule)
        query = sa.select(sweeps.c.record).where(*own).order_by(sweeps.c.key).limit(1)
        with self._database.reading() as connection:
            record = connection.scalar(query)
        return None if record is None else decode(record, Sweep)

    def claim_abandoned(self, wanted: Callable[[str], bool] = lambda _: True) -> list[Sweep]:
        """Take ownership of unfinished sweeps that nobody owns, and return them oldest first."""
        unfinished = sa.select(sweeps.c.id).where(sweeps.c.state.in_(_UNFINISHED))
        with self._database.reading() as connection:
            candidates = connection.scalars(unfinished.order_by(sweeps.c.key)).all()
        taken, claimed = [], []
        try:
            for sweep_id in filter(wanted, candidates):
                with self._database.trouble():
                    if not self._ownership.take(sweep_id):
                        continue
                taken.append(sweep_id)
                # Read it again under the lock, since its owner may have just finished it.
                still = unfinished.with_only_columns(sweeps.c.record).where(sweeps.c.id == sweep_id)
                with self._database.reading() as connection:
                    record = connection.scalar(still)
                if record is None:
                    self._ownership.retire(sweep_id)
                else:
                    claimed.append(decode(record, Sweep))
        except BaseException:
            self.abandon(taken)
            raise
        return claimed

    def abandon(self, sweep_ids: Iterable[str]) -> None:
        """Leave these sweeps as they are, for whoever claims them next."""
        for sweep_id in sweep_ids:
            self._ownership.release(sweep_id)

    def begin_serving(self) -> None:
        """Become the store's only daemon. Raises InvalidRequestError if it already has one."""
        deadline = time.monotonic() + self._ownership.stale_lock_seconds
        while not self.keep_serving():
            if time.monotonic() >= deadline:
                raise InvalidRequestError(
                    f"another daemon is serving the store {self._database.backend.name}:"
                    " stop it, or give this one a SAMEBITS_HOME and a store of its own"
                )
            time.sleep(0.1)

    def keep_serving(self) -> bool:
        """Whether we hold the daemon lock. Another can take it after a database restart."""
        with self._database.trouble():
            return self._ownership.holds(self._daemon_lock) or self._ownership.take(
                self._daemon_lock
            )

    def end_serving(self) -> None:
        self._ownership.release(self._daemon_lock)

    @property
    def _daemon_lock(self) -> str:
        file = self._database.backend.file
        return f"the daemon of {file.resolve().name if file else 'the server'}"

    def set_devices(self, sweep_id: str, devices: Sequence[Device]) -> None:
        table = schema.devices
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            connection.execute(table.delete().where(table.c.sweep_key == key))
            rows = [
                {"sweep_key": key, "position": position, "record": encode(device)}
                for position, device in enumerate(devices)
            ]
            if rows:
                connection.execute(table.insert(), rows)

    def list_devices(self, sweep_id: str) -> list[Device]:
        table = schema.devices
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            query = sa.select(table.c.record).where(table.c.sweep_key == key)
            records = connection.scalars(query.order_by(table.c.position)).all()
        return [decode(record, Device) for record in records]
