"""Writes one sweep's observations. An outcome that many lanes agree on is written once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from samebits.records import Check
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.outcomes import Block, Lane, Outcome
from samebits_daemon.store.db.codec import encode, pack_runs
from samebits_daemon.store.db.database import append_in_bulk, chunks, upsert_in_bulk
from samebits_daemon.store.repositories.blocks import pack_arrays, read_blocks, read_lanes
from samebits_daemon.store.repositories.cases import case_keys
from samebits_daemon.store.schema import blocks, error_units, lanes, outcomes

_MOST_REMEMBERED = 100_000  # outcomes. One that is forgotten is only stored once more.
_CHECK = attrgetter("check")
_LAST_NUMBER = sa.select(sa.func.max(outcomes.c.number)).where(
    outcomes.c.sweep_key == sa.bindparam("sweep")
)
_NAMED_LANES = sa.select(lanes.c.device, lanes.c.config, lanes.c.key).where(
    lanes.c.sweep_key == sa.bindparam("sweep"),
    lanes.c.device.in_(sa.bindparam("devices", expanding=True)),
)
_SET_FLAGS = lanes.update().where(lanes.c.key == sa.bindparam("lane"))


class BlockWriter:
    """Remembers the keys of what it wrote, so it must be dropped after a rollback."""

    def __init__(self, connection: sa.Connection, sweep: int) -> None:
        self.sweep = sweep
        self._lanes = {lane: key for key, lane in read_lanes(connection, sweep).items()}
        self._cases: dict[str, int] = {}
        self._shared: dict[Outcome, tuple[int, int]] = {}  # its case's key, and its number

    def add_lanes(
        self, connection: sa.Connection, wanted: Iterable[Lane], read_back: Mapping[Lane, Flags]
    ) -> None:
        """Create the lanes that are new, and store the flags."""
        flags = {lane: encode(dict(each)) for lane, each in read_back.items()}
        new = [lane for lane in dict.fromkeys(chain(wanted, flags)) if lane not in self._lanes]
        self._look_up(connection, new)  # another process may have added them
        rows = [(self.sweep, *one, flags.pop(one, None)) for one in new if one not in self._lanes]
        append_in_bulk(connection, lanes, rows)
        self._look_up(connection, new)
        if flags:
            changed = [{"lane": self._lanes[lane], "flags": each} for lane, each in flags.items()]
            connection.execute(_SET_FLAGS, changed)

    def add(self, connection: sa.Connection, new: Sequence[Block]) -> None:
        """Add observations that their lanes do not have yet."""
        if len(self._shared) > _MOST_REMEMBERED:
            self._shared = {}
        distinct = dict.fromkeys(chain.from_iterable(block.outcomes for block in new))
        unknown = [each for each in distinct if each not in self._shared]
        # A soak replaces its observations again and again, and no two devices' counts are alike.
        shared = [each for each in unknown if not each.runs.soaked]
        self._shared.update(self._add_outcomes(connection, shared, is_shared=True))
        rows = []
        for block in new:
            keys = self._shared
            if len(shared) < len(unknown):
                soaked = [each for each in block.outcomes if each.runs.soaked]
                own = self._add_outcomes(connection, soaked, is_shared=False)
                keys = {each: own.get(each) or keys[each] for each in block.outcomes}
            for check, (some, seconds) in _by_check(block).items():
                cases, numbers = zip(*map(keys.__getitem__, some), strict=True)
                arrays = pack_arrays(cases, numbers, seconds)
                rows.append((self._lanes[block.lane], check.value, *arrays))
        append_in_bulk(connection, blocks, rows)

    def replace(self, connection: sa.Connection, new: Sequence[Block]) -> None:
        """Add observations, and remove those of the same lanes, cases and checks."""
        by_key = {self._lanes[block.lane]: block for block in new}
        earlier = list(read_blocks(connection, sorted(by_key)))
        self.add(connection, new)  # first, so that no outcome's number is used twice
        replaced: dict[tuple[int, str], set[int]] = defaultdict(set)
        for key in {old.lane for old in earlier}:
            for each in by_key[key].outcomes:
                replaced[key, each.check].add(self._cases[each.case])
        touched = [b for b in earlier if not replaced[b.lane, b.check].isdisjoint(b.case_keys)]
        rests, unused = [], []
        for old in touched:
            stays = [case not in replaced[old.lane, old.check] for case in old.case_keys]
            unused += [n for n, kept in zip(old.numbers, stays, strict=True) if not kept]
            if any(stays):
                columns: Iterable[Sequence[Any]] = old.case_keys, old.numbers, old.seconds
                arrays = pack_arrays(*(list(compress(each, stays)) for each in columns))
                rests.append((old.lane, old.check, *arrays))
        for some in chunks([old.key for old in touched]):
            connection.execute(blocks.delete().where(blocks.c.key.in_(some)))
        append_in_bulk(connection, blocks, rests)
        own = outcomes.delete().where(outcomes.c.sweep_key == self.sweep, ~outcomes.c.is_shared)
        for some in chunks(unused):
            connection.execute(own.where(outcomes.c.number.in_(some)))

    def _look_up(self, connection: sa.Connection, wanted: Sequence[Lane]) -> None:
        for devices in chunks(list({device for device, _ in wanted})):
            named = connection.execute(_NAMED_LANES, {"sweep": self.sweep, "devices": devices})
            self._lanes.update(((device, config), key) for device, config, key in named.all())

    def _add_outcomes(
        self, connection: sa.Connection, new: Sequence[Outcome], *, is_shared: bool
    ) -> dict[Outcome, tuple[int, int]]:
        if not new:
            return {}
        self._cases |= case_keys(connection, {each.case for each in new}.difference(self._cases))
        first = (connection.scalar(_LAST_NUMBER, {"sweep": self.sweep}) or 0) + 1
        keys = {each: (self._cases[each.case], number) for number, each in enumerate(new, first)}
        rows = [
            (
                *(self.sweep, number, case, str(each.check), str(each.status), each.runs.count),
                *pack_runs(each.runs, each.reason),
                is_shared,
            )
            for each, (case, number) in keys.items()
        ]
        upsert_in_bulk(connection, outcomes, rows)
        units = ((self.sweep, number, each.error_units) for each, (_, number) in keys.items())
        upsert_in_bulk(connection, error_units, [row for row in units if row[2] is not None])
        return keys


def _by_check(block: Block) -> dict[Check, tuple[Sequence[Outcome], Sequence[float]]]:
    checks = list(map(_CHECK, block.outcomes))
    if len(set(checks)) == 1:
        return {checks[0]: (block.outcomes, block.seconds)}
    parts: dict[Check, tuple[Sequence[Outcome], Sequence[float]]] = {}
    for check in dict.fromkeys(checks):
        own = [each is check for each in checks]
        parts[check] = list(compress(block.outcomes, own)), list(compress(block.seconds, own))
    return parts
