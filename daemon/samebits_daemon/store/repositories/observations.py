"""Observations as users list them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby, islice, repeat
from operator import attrgetter
from typing import NamedTuple, TypedDict, Unpack

import sqlalchemy as sa

from samebits.records import Check, FlagValue, Observation, Status
from samebits_daemon.model.names import matches_any
from samebits_daemon.store.db import paging
from samebits_daemon.store.db.codec import decode
from samebits_daemon.store.db.database import Database, chunks, plain_rows
from samebits_daemon.store.repositories.blocks import StoredBlock, outcomes_by_number, read_blocks
from samebits_daemon.store.repositories.cases import cases_by_key
from samebits_daemon.store.repositories.sweeps import paged_sweep
from samebits_daemon.store.schema import cases, lanes, outcomes, sweep_cases

_LISTING = "observations"


class StoredObservationFilters(TypedDict, total=False):
    statuses: Iterable[Status | str]
    checks: Iterable[Check | str]
    configs: Iterable[str]
    devices: Iterable[str]
    dtypes: Iterable[str]
    match: Iterable[str]  # globs on workload names


class _Row(NamedTuple):
    """One observation. The first three fields are its place in the listing."""

    lane: int
    case: int
    check: str
    number: int
    seconds: float


def _matching_outcomes(
    connection: sa.Connection, sweep: int, filters: StoredObservationFilters
) -> set[int] | None:
    """Return the numbers of the outcomes that pass the filters. None if all of them do."""
    conditions: list[sa.ColumnElement[bool]] = []
    if statuses := paging.values(filters.get("statuses", ()), Status):
        conditions.append(outcomes.c.status.in_(statuses))
    if checks := paging.values(filters.get("checks", ()), Check):
        conditions.append(outcomes.c.check_name.in_(checks))
    own_cases = sa.select(cases.c.key).join(sweep_cases).where(sweep_cases.c.sweep_key == sweep)
    if dtypes := paging.values(filters.get("dtypes", ())):
        own_cases = own_cases.where(cases.c.dtype.in_(dtypes))
    if globs := paging.values(filters.get("match", ())):
        names = connection.scalars(own_cases.with_only_columns(cases.c.workload).distinct())
        chosen = [name for name in names if matches_any(name, globs)]
        own_cases = own_cases.where(cases.c.workload.in_(chosen))
    if dtypes or globs:
        conditions.append(outcomes.c.case_key.in_(own_cases))
    if not conditions:
        return None
    query = sa.select(outcomes.c.number).where(outcomes.c.sweep_key == sweep, *conditions)
    return {number for (number,) in plain_rows(connection, query)}


def _scan(
    connection: sa.Connection,
    sweep: int,
    filters: StoredObservationFilters,
    after: tuple[int, int, str],
) -> Iterator[_Row]:
    """Yield the matching observations that follow this place in the listing."""
    query = sa.select(lanes.c.key).where(lanes.c.sweep_key == sweep, lanes.c.key >= after[0])
    if configs := paging.values(filters.get("configs", ())):
        query = query.where(lanes.c.config.in_(configs))
    if devices := paging.values(filters.get("devices", ())):
        query = query.where(lanes.c.device.in_(devices))
    if (wanted := _matching_outcomes(connection, sweep, filters)) == set():
        return
    keys = sorted(key for (key,) in plain_rows(connection, query))
    for lane, own in groupby(read_blocks(connection, keys), attrgetter("lane")):
        start = after[1:] if lane == after[0] else (0, "")
        useful = (
            block
            for block in own
            if max(block.case_keys) >= start[0]
            and (wanted is None or not wanted.isdisjoint(block.numbers))
        )
        for row in _in_order(useful):
            if row[:2] > start and (wanted is None or row[2] in wanted):
                yield _Row(lane, *row)


def _in_order(blocks: Iterable[StoredBlock]) -> Iterator[tuple[int, str, int, float]]:
    """Merge one lane's blocks. It opens each only when it is due, since a page needs few."""
    due: list[tuple[int, str, int, float]] = []
    for first, block in sorted((min(block.case_keys), block) for block in blocks):
        while due and due[0][0] < first:
            yield heappop(due)
        for row in zip(block.case_keys, repeat(block.check), block.numbers, block.seconds):
            heappush(due, row)
    while due:
        yield heappop(due)


def _publish(connection: sa.Connection, sweep: int, rows: Sequence[_Row]) -> list[Observation]:
    own_cases = cases_by_key(connection, {row.case for row in rows})
    own_outcomes = outcomes_by_number(connection, sweep, {row.number for row in rows})
    own_lanes = {
        lane.key: (lane, decode(lane.flags, dict[str, FlagValue]) if lane.flags else {})
        for some in chunks(list({row.lane for row in rows}))
        for lane in connection.execute(lanes.select().where(lanes.c.key.in_(some)))
    }
    published = []
    for row in rows:
        case, (lane, flags) = own_cases[row.case], own_lanes[row.lane]
        observed = own_outcomes[row.number].on((lane.device, lane.config), row.seconds)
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
            after = (int(last[0]), int(last[1]), last[2]) if last else (0, 0, "")
            rows = list(islice(_scan(connection, sweep, filters, after), size + 1))
            page = _publish(connection, sweep, rows[:size])
        return page, paging.make_token(_LISTING, sweep, *rows[size - 1][:3]) if rows[size:] else ""

    def list_observations(
        self, sweep_id: str, **filters: Unpack[StoredObservationFilters]
    ) -> Iterator[Observation]:
        return paging.follow(lambda token: self.page_observations(sweep_id, 2000, token, **filters))
