"""Observations as a sweep writes them and the judge reads them back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from samebits.records import Check, Status
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags import Flags
from samebits_daemon.store.cases import case_keys, cases_by_key, keys_of_sweep
from samebits_daemon.store.codec import encode, pack_runs, unpack_runs, unreadable
from samebits_daemon.store.database import Database, chunks, upsert, upsert_in_bulk
from samebits_daemon.store.schema import accuracy, lanes, observations
from samebits_daemon.store.sweeps import sweep_key

_LANES_BY_CASES_IN_MEMORY = 20_000
_LANE = ("sweep_key", "device", "config")
_NAMED_LANES = sa.select(lanes.c.device, lanes.c.config, lanes.c.key).where(
    lanes.c.sweep_key == sa.bindparam("sweep"),
    lanes.c.device.in_(sa.bindparam("devices", expanding=True)),
)


def select_rows(sweep: int) -> Any:
    """Whole observations in key order, each with its error units. The caller picks the lanes."""
    same = (accuracy.c[column.name] == column for column in observations.primary_key)
    joined = observations.outerjoin(accuracy, sa.and_(accuracy.c.sweep_key == sweep, *same))
    query = sa.select(observations, accuracy.c.error_units).select_from(joined)
    return query.order_by(*observations.primary_key)


@cache
def _members(check: str, status: str) -> tuple[Check, Status]:
    try:
        return Check(check), Status(status)
    except ValueError as error:
        raise unreadable(error) from error


def observed_from(row: Sequence[Any], case: str, device: str, config: str) -> Observed:
    """Read a row of `select_rows`."""
    _, _, check_name, status_name, count, seconds, digest, detail, error_units = row
    check, status = _members(check_name, status_name)
    runs, reason = unpack_runs(count, digest, detail)
    return Observed(
        case=case,
        check=check,
        config=config,
        device=device,
        status=status,
        reason=reason,
        seconds=seconds,
        runs=runs,
        error_units=error_units,
    )


@dataclass
class _Keys:
    """The keys of one sweep's lanes and cases, as far as they have been needed."""

    sweep: int
    lanes: dict[tuple[str, str], int] = field(default_factory=dict)  # by device and config
    cases: dict[str, int] = field(default_factory=dict)

    def learn(self, connection: sa.Connection, observed: Sequence[Observed]) -> None:
        """Lanes are made on first use."""
        self.cases |= case_keys(connection, {one.case for one in observed} - self.cases.keys())
        wanted = dict.fromkeys((one.device, one.config) for one in observed)
        new = [lane for lane in wanted if lane not in self.lanes]
        rows = [dict(zip(_LANE, (self.sweep, *lane), strict=True)) for lane in new]
        upsert(connection, lanes, rows, by=_LANE)
        for devices in chunks(list({device for device, _ in new})):
            named = connection.execute(_NAMED_LANES, {"sweep": self.sweep, "devices": devices})
            self.lanes.update(((device, config), key) for device, config, key in named)

    def put_accuracy(self, connection: sa.Connection, observed: Iterable[Observed]) -> None:
        rows = [
            (
                self.sweep,
                self.cases[o.case],
                self.lanes[o.device, o.config],
                str(o.check),
                o.error_units,
            )
            for o in observed
        ]
        upsert_in_bulk(connection, accuracy, rows)


class Evidence:
    _database: Database
    _keys: _Keys | None = None  # those of the sweep that was written last

    @contextmanager
    def _recording(
        self, sweep_id: str, observed: Sequence[Observed]
    ) -> Iterator[tuple[sa.Connection, _Keys]]:
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            # Put back only once committed, since a rollback takes new lanes with it.
            keys, self._keys = self._keys, None
            if keys is None or keys.sweep != sweep:
                keys = _Keys(sweep)
            keys.learn(connection, observed)
            yield connection, keys
            connection.commit()
            self._keys = keys

    def put_flags(self, sweep_id: str, device_id: str, config: str, flags: Flags) -> None:
        """Record the flags as a runner read them back."""
        row = {"device": device_id, "config": config, "flags": encode(dict(flags))}
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            upsert(connection, lanes, [row | {"sweep_key": sweep}], by=_LANE)

    def add_observations(self, sweep_id: str, observed: Sequence[Observed]) -> None:
        """All or none. One that is given again replaces the first, so nothing counts twice."""
        with self._recording(sweep_id, observed) as (connection, keys):
            rows = [
                (
                    keys.lanes[one.device, one.config],
                    keys.cases[one.case],
                    str(one.check),
                    str(one.status),
                    one.runs.count,
                    one.seconds,
                    *pack_runs(one.runs, one.reason),
                )
                for one in observed
            ]
            upsert_in_bulk(connection, observations, rows)
            keys.put_accuracy(connection, (one for one in observed if one.error_units is not None))

    def set_error_units(self, sweep_id: str, observed: Sequence[Observed]) -> None:
        """Keep the `error_units` of observations that were added before."""
        with self._recording(sweep_id, observed) as (connection, keys):
            keys.put_accuracy(connection, observed)

    def observations_by_case(self, sweep_id: str) -> Iterator[tuple[Case, list[Observed]]]:
        """Every case of the sweep, in order. No transaction stays open between items."""
        with self._database.reading() as connection:
            sweep = sweep_key(connection, sweep_id)
            keys = keys_of_sweep(connection, sweep)
            own_lanes = sa.select(lanes.c.key).where(lanes.c.sweep_key == sweep)
            named = connection.execute(own_lanes.add_columns(lanes.c.device, lanes.c.config))
            names = {key: (device, config) for key, device, config in named}
        query = select_rows(sweep).where(observations.c.lane_key.in_(own_lanes))
        if names:  # a lane that is made from now on has no name here
            query = query.where(observations.c.lane_key <= max(names))
        for some in chunks(keys, min(500, 1 + _LANES_BY_CASES_IN_MEMORY // (len(names) or 1))):
            with self._database.reading() as connection:
                cases = cases_by_key(connection, some)
                theirs = query.where(observations.c.case_key.in_(some))
                rows = connection.execute(theirs).all() if names else []
            by_case: dict[int, list[Observed]] = {key: [] for key in some}
            for row in rows:
                lane, key = row[0], row[1]
                by_case[key].append(observed_from(row, cases[key].id, *names[lane]))
            for key in some:
                yield cases[key], by_case.pop(key)
