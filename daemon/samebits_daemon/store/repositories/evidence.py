"""Observations as a sweep writes them and the judge reads them back."""

from array import array
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from samebits.records import Check
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.outcomes import (
    UNOBSERVED,
    Block,
    CheckObservations,
    Lane,
    by_lane,
    in_blocks,
)
from samebits_daemon.store import schema
from samebits_daemon.store.db.database import Database, chunks, upsert_in_bulk
from samebits_daemon.store.repositories.block_writer import BlockWriter
from samebits_daemon.store.repositories.blocks import outcomes_by_number, read_blocks, read_lanes
from samebits_daemon.store.repositories.cases import cases_by_key, keys_of_sweep
from samebits_daemon.store.repositories.sweeps import sweep_key

# Blocks are stored by lane, and the judge reads by case. One pass over the blocks takes this many
# observations, at 12 bytes each, or this many checks.
_OBSERVATIONS_A_PASS, _CHECKS_A_PASS = 24_000_000, 100_000
_LANES_BY_CASES_AT_ONCE = 100_000  # each may have an outcome of its own

# The outcomes' numbers and the times, for each lane.
_Column = tuple["array[int]", "array[float]"]


def _columns(
    connection: sa.Connection, lane_keys: Sequence[int], case_keys: Sequence[int]
) -> dict[str, dict[int, _Column]]:
    """Gather these cases' observations from all blocks, by check and case."""
    places = {key: place for place, key in enumerate(lane_keys)}
    numbers, seconds = array("i", [UNOBSERVED]) * len(places), array("d", [0.0]) * len(places)
    wanted = set(case_keys)
    found: dict[str, dict[int, _Column]] = {}
    for block in read_blocks(connection, lane_keys):
        columns, place = found.setdefault(block.check, {}), places[block.lane]
        for case, number, spent in zip(block.case_keys, block.numbers, block.seconds, strict=True):
            if (column := columns.get(case)) is None:
                if case not in wanted:
                    continue
                column = columns[case] = numbers[:], seconds[:]
            column[0][place], column[1][place] = number, spent
    return dict(sorted(found.items()))


@dataclass
class EvidenceRepository:
    _database: Database
    _writer: BlockWriter | None = None  # that of the sweep that was written last

    @contextmanager
    def _recording(
        self, sweep_id: str, new: Sequence[Block], read_back: Mapping[Lane, Flags] | None
    ) -> Iterator[tuple[sa.Connection, BlockWriter]]:
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            writer, self._writer = self._writer, None  # it is kept only after the commit
            if writer is None or writer.sweep != sweep:
                writer = BlockWriter(connection, sweep)
            writer.add_lanes(connection, (block.lane for block in new), read_back or {})
            yield connection, writer
            connection.commit()
            self._writer = writer

    def add_blocks(
        self, sweep_id: str, new: Sequence[Block], read_back: Mapping[Lane, Flags] | None = None
    ) -> None:
        """Add observations that the sweep does not have yet, in one transaction.

        `read_back` has the flags as the runners read them.
        """
        with self._recording(sweep_id, new, read_back) as (connection, writer):
            writer.add(connection, new)

    def add_observations(
        self,
        sweep_id: str,
        observed: Iterable[Observed],
        read_back: Mapping[Lane, Flags] | None = None,
    ) -> None:
        """Like `add_blocks`, but slower: a repeated observation replaces the earlier copy."""
        new = in_blocks(observed)
        with self._recording(sweep_id, new, read_back) as (connection, writer):
            writer.replace(connection, new)

    def set_error_units(self, sweep_id: str, units: Mapping[int, float]) -> None:
        """Store the error units of outcomes, by their numbers in `checks_by_case`."""
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            rows = [(sweep, *each) for each in units.items()]
            upsert_in_bulk(connection, schema.error_units, rows)

    def checks_by_case(
        self, sweep_id: str, workloads: Container[str] | None = None
    ) -> Iterator[tuple[Case, dict[Check, CheckObservations]]]:
        """Yield each case with its observations, in order. No transaction stays open meanwhile."""
        with self._database.reading() as connection:
            sweep = sweep_key(connection, sweep_id)
            keys = keys_of_sweep(connection, sweep, workloads)
            by_key = read_lanes(connection, sweep)
            checks = sa.select(sa.func.count(schema.outcomes.c.check_name.distinct()))
            count = connection.scalar(checks.where(schema.outcomes.c.sweep_key == sweep)) or 1
        lanes, width = list(by_key.values()), len(by_key) or 1
        most_checks = min(_OBSERVATIONS_A_PASS // width, _CHECKS_A_PASS)
        for in_pass in chunks(keys, 1 + most_checks // count):
            with self._database.reading() as connection:
                columns = _columns(connection, list(by_key), in_pass)
            for some in chunks(in_pass, min(500, 1 + _LANES_BY_CASES_AT_ONCE // width)):
                yield from self._with_outcomes(sweep, some, lanes, columns)

    def _with_outcomes(
        self,
        sweep: int,
        keys: Sequence[int],
        lanes: Sequence[Lane],
        columns: dict[str, dict[int, _Column]],
    ) -> Iterator[tuple[Case, dict[Check, CheckObservations]]]:
        own = {
            key: [(*one, set(one[0])) for each in columns.values() if (one := each.pop(key, None))]
            for key in keys
        }
        wanted = {number for some in own.values() for _, _, numbers in some for number in numbers}
        with self._database.reading() as connection:
            cases = cases_by_key(connection, keys)
            known = outcomes_by_number(connection, sweep, wanted)
        for key in keys:
            checks = {}
            for numbers, seconds, distinct in own.pop(key):
                # A soak that is running may have replaced some since.
                if outcomes := {number: known[number] for number in distinct if number in known}:
                    check = next(iter(outcomes.values())).check
                    checks[check] = CheckObservations(lanes, numbers, seconds, outcomes)
            yield cases[key], checks

    def observations_by_case(
        self, sweep_id: str, workloads: Container[str] | None = None
    ) -> Iterator[tuple[Case, list[Observed]]]:
        """Like `checks_by_case`, with a plain list for each case: lane by lane, then by check."""
        for case, checks in self.checks_by_case(sweep_id, workloads):
            yield case, by_lane(list(checks.values()))
