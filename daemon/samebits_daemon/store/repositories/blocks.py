"""Reads the three tables that together hold a sweep's observations: lanes, blocks and outcomes."""

import struct
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from samebits.records import Check, Status
from samebits_daemon.model.outcomes import Lane, Outcome
from samebits_daemon.store.db.codec import unpack_runs, unreadable
from samebits_daemon.store.db.database import chunks, plain_rows
from samebits_daemon.store.schema import blocks, cases, error_units, lanes, outcomes

_OBSERVATIONS_AT_ONCE = 200_000
_BLOCKS = (
    blocks.select()
    .where(blocks.c.lane_key.in_(sa.bindparam("lanes", expanding=True)))
    .order_by(blocks.c.lane_key)
)
_OUTCOMES = sa.select(
    outcomes.c.number,
    cases.c.id,
    *outcomes.c["check_name", "status", "runs", "digest", "detail"],
    error_units.c.units,
).select_from(
    outcomes.join(cases, cases.c.key == outcomes.c.case_key).outerjoin(
        error_units,
        (error_units.c.sweep_key == outcomes.c.sweep_key)
        & (error_units.c.number == outcomes.c.number),
    )
)


class StoredBlock(NamedTuple):
    key: int
    lane: int
    check: str
    case_keys: Sequence[int]
    numbers: Sequence[int]
    seconds: Sequence[float]


def pack_arrays(
    case_keys: Sequence[int], numbers: Sequence[int], seconds: Sequence[float]
) -> tuple[bytes, bytes, bytes]:
    count = len(numbers)
    return (
        struct.pack(f"<{count}q", *case_keys),
        struct.pack(f"<{count}i", *numbers),
        struct.pack(f"<{count}d", *seconds),
    )


def read_lanes(connection: sa.Connection, sweep: int) -> dict[int, Lane]:
    """Return the sweep's lanes by key, in that order."""
    query = sa.select(lanes.c.key, lanes.c.device, lanes.c.config).where(lanes.c.sweep_key == sweep)
    return {key: (device, config) for key, device, config in sorted(plain_rows(connection, query))}


def read_blocks(connection: sa.Connection, lane_keys: Sequence[int]) -> Iterator[StoredBlock]:
    """Yield the blocks of these lanes, lane by lane. The keys must be in order.

    It reads few lanes at first, since a page of a listing needs no more.
    """
    start, step = 0, 1
    while some := lane_keys[start : start + step]:
        observations = 0
        for key, lane, check, *arrays in plain_rows(connection, _BLOCKS, {"lanes": some}):
            count = len(arrays[1]) // 4
            observations += count
            try:
                case_keys = struct.unpack(f"<{count}q", arrays[0])
                numbers = struct.unpack(f"<{count}i", arrays[1])
                seconds = struct.unpack(f"<{count}d", arrays[2])
            except struct.error as error:
                raise unreadable(error) from error
            yield StoredBlock(key, lane, check, case_keys, numbers, seconds)
        start += step
        step = min(2 * step, 256) if observations < _OBSERVATIONS_AT_ONCE else step


@cache
def _members(check: str, status: str) -> tuple[Check, Status]:
    try:
        return Check(check), Status(status)
    except ValueError as error:
        raise unreadable(error) from error


def read_outcomes(
    connection: sa.Connection, sweep: int, *conditions: sa.ColumnElement[bool]
) -> dict[int, Outcome]:
    """Return the sweep's outcomes that meet the conditions, by number."""
    found = {}
    query = _OUTCOMES.where(outcomes.c.sweep_key == sweep, *conditions)
    for number, case, check, status, count, digest, detail, units in plain_rows(connection, query):
        runs, reason = unpack_runs(count, digest, detail)
        found[number] = Outcome(case, *_members(check, status), reason, runs, units)
    return found


def outcomes_by_number(
    connection: sa.Connection, sweep: int, numbers: Collection[int]
) -> dict[int, Outcome]:
    found: dict[int, Outcome] = {}
    for some in chunks(sorted(numbers), 2000):
        found |= read_outcomes(connection, sweep, outcomes.c.number.in_(some))
    return found
