"""Observations as a sweep writes them and the judge reads them back."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from samebits.records import Check, Status
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags import Flags
from samebits_daemon.store.cases import case_keys, cases_by_key, keys_of_sweep
from samebits_daemon.store.codec import encode, pack_runs, unpack_runs, unreadable
from samebits_daemon.store.database import Database, chunks, upsert
from samebits_daemon.store.schema import lanes, observations
from samebits_daemon.store.sweeps import sweep_key

_LANES_BY_CASES_IN_MEMORY = 20_000
_LANE = ("sweep_key", "device", "config")


@cache
def _members(check: str, status: str) -> tuple[Check, Status]:
    try:
        return Check(check), Status(status)
    except ValueError as error:
        raise unreadable(error) from error


def observed_from(row: Sequence[Any], case: str, device: str, config: str) -> Observed:
    """Read a whole row of `observations`."""
    _, _, check_name, status_name, count, seconds, error_units, digest, detail = row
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


def _lane_keys(
    connection: sa.Connection, sweep: int, observed: Sequence[Observed]
) -> dict[tuple[str, str], int]:
    """By device and config. Lanes are made on first use."""
    wanted = dict.fromkeys((one.device, one.config) for one in observed)
    query = sa.select(lanes.c.device, lanes.c.config, lanes.c.key).where(lanes.c.sweep_key == sweep)

    def look_up() -> dict[tuple[str, str], int]:
        return {
            (device, config): key
            for some in chunks(list({device for device, _ in wanted}))
            for device, config, key in connection.execute(query.where(lanes.c.device.in_(some)))
        }

    keys = look_up()
    new = [dict(zip(_LANE, (sweep, *lane), strict=True)) for lane in wanted if lane not in keys]
    upsert(connection, lanes, new, by=_LANE)
    return look_up() if new else keys


class Evidence:
    _database: Database

    def put_flags(self, sweep_id: str, device_id: str, config: str, flags: Flags) -> None:
        """Record the flags as a runner read them back."""
        with self._database.writing() as connection:
            lane = dict(
                zip(_LANE, (sweep_key(connection, sweep_id), device_id, config), strict=True)
            )
            upsert(connection, lanes, [lane | {"flags": encode(dict(flags))}], by=_LANE)

    def add_observations(self, sweep_id: str, observed: Sequence[Observed]) -> None:
        """All or none. One that is given again replaces the first, so nothing counts twice."""
        packed = [pack_runs(one.runs, one.reason) for one in observed]
        with self._database.writing() as connection:
            lane_keys = _lane_keys(connection, sweep_key(connection, sweep_id), observed)
            keys = case_keys(connection, {one.case for one in observed})
            rows = [
                {
                    "lane_key": lane_keys[one.device, one.config],
                    "case_key": keys[one.case],
                    "check_name": str(one.check),
                    "status": str(one.status),
                    "runs": one.runs.count,
                    "seconds": one.seconds,
                    "error_units": one.error_units,
                    "digest": digest,
                    "detail": detail,
                }
                for one, (digest, detail) in zip(observed, packed, strict=True)
            ]
            upsert(connection, observations, rows)

    def set_error_units(self, sweep_id: str, observed: Sequence[Observed]) -> None:
        """Keep the `error_units` of observations that were added before."""
        if not observed:
            return
        update = observations.update().where(
            observations.c.lane_key == sa.bindparam("lane"),
            observations.c.case_key == sa.bindparam("case"),
            observations.c.check_name == sa.bindparam("check"),
        )
        with self._database.writing() as connection:
            lane_keys = _lane_keys(connection, sweep_key(connection, sweep_id), observed)
            keys = case_keys(connection, {one.case for one in observed})
            rows = [
                {
                    "lane": lane_keys[one.device, one.config],
                    "case": keys[one.case],
                    "check": str(one.check),
                    "error_units": one.error_units,
                }
                for one in observed
            ]
            connection.execute(update, rows)

    def observations_by_case(self, sweep_id: str) -> Iterator[tuple[Case, list[Observed]]]:
        """Every case of the sweep, in order. No transaction stays open between items."""
        with self._database.reading() as connection:
            sweep = sweep_key(connection, sweep_id)
            keys = keys_of_sweep(connection, sweep)
            own_lanes = sa.select(lanes.c.key).where(lanes.c.sweep_key == sweep)
            named = connection.execute(own_lanes.add_columns(lanes.c.device, lanes.c.config))
            names = {key: (device, config) for key, device, config in named}
        query = observations.select().order_by(*observations.primary_key)
        query = query.where(observations.c.lane_key.in_(own_lanes))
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
