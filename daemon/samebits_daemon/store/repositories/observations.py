"""Observations as users list them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import sqlalchemy as sa

from samebits.records import Check, FlagValue, Observation, Status
from samebits_daemon.model.names import matches_any
from samebits_daemon.store.db import paging
from samebits_daemon.store.db.codec import decode
from samebits_daemon.store.db.database import Database, chunks
from samebits_daemon.store.repositories.cases import cases_by_key
from samebits_daemon.store.repositories.evidence import observed_from, select_rows
from samebits_daemon.store.repositories.sweeps import paged_sweep
from samebits_daemon.store.schema import cases, lanes, observations, sweep_cases

_LISTING = "observations"


class StoredObservationFilters(TypedDict, total=False):
    statuses: Iterable[Status | str]
    checks: Iterable[Check | str]
    configs: Iterable[str]
    devices: Iterable[str]
    dtypes: Iterable[str]
    match: Iterable[str]  # globs on workload names


def _query(
    connection: sa.Connection, sweep: int, filters: StoredObservationFilters, after: int
) -> Any:
    """Select the matching rows in key order, from lane `after` on."""
    own_lanes = sa.select(lanes.c.key).where(lanes.c.sweep_key == sweep, lanes.c.key >= after)
    if configs := paging.values(filters.get("configs", ())):
        own_lanes = own_lanes.where(lanes.c.config.in_(configs))
    if devices := paging.values(filters.get("devices", ())):
        own_lanes = own_lanes.where(lanes.c.device.in_(devices))
    query = select_rows(sweep).where(observations.c.lane_key.in_(own_lanes))
    if statuses := paging.values(filters.get("statuses", ()), Status):
        query = query.where(observations.c.status.in_(statuses))
    if checks := paging.values(filters.get("checks", ()), Check):
        query = query.where(observations.c.check_name.in_(checks))
    own_cases = sa.select(cases.c.key).join(sweep_cases).where(sweep_cases.c.sweep_key == sweep)
    if dtypes := paging.values(filters.get("dtypes", ())):
        own_cases = own_cases.where(cases.c.dtype.in_(dtypes))
    if globs := paging.values(filters.get("match", ())):
        names = connection.scalars(own_cases.with_only_columns(cases.c.workload).distinct())
        chosen = [name for name in names if matches_any(name, globs)]
        own_cases = own_cases.where(cases.c.workload.in_(chosen))
    if dtypes or globs:
        query = query.where(observations.c.case_key.in_(own_cases))
    return query


def _publish(connection: sa.Connection, rows: Sequence[Any]) -> list[Observation]:
    own_cases = cases_by_key(connection, {row.case_key for row in rows})
    own_lanes = {
        lane.key: (lane, decode(lane.flags, dict[str, FlagValue]) if lane.flags else {})
        for some in chunks(list({row.lane_key for row in rows}))
        for lane in connection.execute(lanes.select().where(lanes.c.key.in_(some)))
    }
    published = []
    for row in rows:
        case, (lane, flags) = own_cases[row.case_key], own_lanes[row.lane_key]
        observed = observed_from(row, case.id, (lane.device, lane.config))
        published.append(
            Observation(
                suite=case.suite,
                workload=case.workload,
                sample=case.sample,
                dtype=case.dtype,
                check=observed.check,
                config=observed.config,
                device=observed.device,
                status=observed.status,
                reason=observed.reason,
                runs=observed.runs.count,
                digests=observed.runs.digests,
                inputs_digest=case.inputs,
                seconds=observed.seconds,
                flags=dict(flags),
                error_units=observed.error_units,
                nondet_tol=observed.runs.nondet_tol,
            )
        )
    return published


@dataclass
class ObservationRepository:
    _database: Database

    def page_observations(
        self, sweep_id: str, size: int, token: str = "", **filters: Unpack[StoredObservationFilters]
    ) -> paging.Page[Observation]:
        """Return one page, grouped by device and config, in a stable order."""
        paging.check_size(size)
        parts = (paging.NUMBER, paging.NUMBER, paging.WORD)
        with self._database.reading() as connection:
            sweep, last = paged_sweep(connection, sweep_id, token, _LISTING, *parts)
            rows: list[Any] = []
            next_lane = 0
            if last:
                # The rest of this lane, and then the later ones: each is a plain index range.
                lane, case, check = int(last[0]), int(last[1]), last[2]
                rest = _query(connection, sweep, filters, lane).where(
                    observations.c.lane_key == lane,
                    observations.c.case_key >= case,
                    (observations.c.case_key > case) | (observations.c.check_name > check),
                )
                rows += connection.execute(rest.limit(size + 1))
                next_lane = lane + 1
            if len(rows) <= size:
                later = _query(connection, sweep, filters, next_lane)
                rows += connection.execute(later.limit(size + 1 - len(rows)))
            page = _publish(connection, rows[:size])
        return page, paging.make_token(_LISTING, sweep, *rows[size - 1][:3]) if rows[size:] else ""

    def list_observations(
        self, sweep_id: str, **filters: Unpack[StoredObservationFilters]
    ) -> Iterator[Observation]:
        return paging.follow(lambda token: self.page_observations(sweep_id, 2000, token, **filters))
