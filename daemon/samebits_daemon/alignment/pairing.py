"""Pairs each op of one trace with the same op of another, step by step.

Usually both ran the same ops. Where they did not, ops that gave the same bits at the same line are
paired first, and the gaps between them are filled with ever looser matches. A line is known by its
text, so a line that was added above it changes nothing.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from samebits_daemon.alignment.table import Indices, Mask, Rows, Table

NONE = -1
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Pairing:
    """Rows in the order in which the ops ran. Each has an op of either trace, or of both."""

    tables: tuple[Table, Table]
    ops: tuple[Indices, Indices]  # NONE where that side has no op in the row
    certain: Mask  # whether both sides ran exactly the same ops in the row's step

    @cached_property
    def paired(self) -> Mask:
        return np.asarray((self.ops[0] != NONE) & (self.ops[1] != NONE))

    def gap(self, row: int) -> range:
        """The unpaired rows around this one."""
        start, stop, (ours, theirs) = row, row + 1, self.ops
        while start and NONE in (ours[start - 1], theirs[start - 1]):
            start -= 1
        while stop < len(ours) and NONE in (ours[stop], theirs[stop]):
            stop += 1
        return range(start, stop)

    def ops_in(self, rows: range, side: int) -> list[int]:
        return [op for op in self.ops[side][rows.start : rows.stop].tolist() if op != NONE]


def pair(one: Table, other: Table, steps: Iterable[int], cut: Collection[int] = ()) -> Pairing:
    """In a step that is `cut` short on one side, nothing after the last pair is kept."""
    keys = (_Keys(one), _Keys(other))
    rows, certain = [np.zeros((2, 0), np.int64)], [np.zeros(0, bool)]
    for step in steps:
        ranges = (one.steps.get(step, range(0)), other.steps.get(step, range(0)))
        shared = min(map(len, ranges))
        compared = [each[:shared] for each in ranges] if step in cut else ranges
        ours, theirs = (k.by_line[r.start : r.stop] for k, r in zip(keys, compared, strict=True))
        same = np.array_equal(ours, theirs)
        if same:
            found = np.array([np.arange(each.start, each.stop) for each in compared], np.int64)
        else:
            levels = list(zip(keys[0].levels(ranges[0]), keys[1].levels(ranges[1]), strict=True))
            found = _with_gaps(_matched(levels, 0, 0), ranges, step in cut)
        rows.append(found)
        certain.append(np.full(found.shape[1], same))
    ours, theirs = np.concatenate(rows, axis=1)
    return Pairing((one, other), (ours, theirs), np.concatenate(certain))


def _combined(*columns: Rows) -> Rows:
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key = (key ^ (key >> np.uint64(32))) * _ODD + column.astype(np.uint64)
    return key


def _hashes(values: Iterable[object]) -> Rows:
    return np.array([hash(each) for each in values], np.int64)


class _Keys:
    """Numbers that are equal for ops that may be paired."""

    def __init__(self, table: Table) -> None:
        self._table, ops = table, table.ops
        backward = _hashes(site.backward for site in table.sites)[ops["site"]]
        names = _hashes(table.names)[ops["name"]]
        self._by_name = _combined(names, backward, ops["inputs"], ops["outputs"])
        self._is_copy = table.has_name("aten.clone") | table.has_name("aten._to_copy")
        lines = _hashes((site.module, site.code) for site in table.sites)
        self.by_line = _combined(self._by_name, lines[ops["site"]])

    def levels(self, ops: range) -> Iterator[Rows]:
        """From the strictest to the loosest. An odd key is that of a copy."""
        table, some = self._table, slice(ops.start, ops.stop)
        has_output = table.ops["outputs"][some] > 0
        first = np.zeros(len(ops), table.outputs.dtype)
        first[has_output] = table.outputs[table.first_output[some][has_output]]
        yield _combined(self.by_line[some], first["digest"]) << 1
        for keys in (
            _combined(self.by_line[some], first["elements"]),
            self.by_line[some],
            _combined(self._by_name[some], first["elements"]),
        ):
            yield keys << 1 | self._is_copy[some]


def _matched(levels: Sequence[tuple[Rows, Rows]], our_start: int, their_start: int) -> Indices:
    """Two rows of indices, both increasing."""
    (ours, theirs), *looser = levels
    # Two short cuts, since a million ops may have as many tiny gaps.
    if ours.tobytes() == theirs.tobytes():
        return np.asarray(np.add.outer([our_start, their_start], np.arange(len(ours))))
    if looser and set(ours.tolist()).isdisjoint(theirs.tolist()):
        return _matched(looser, our_start, their_start)
    pairs = _increasing(_by_occurrence(ours, theirs))
    found = [pairs + np.array([[our_start], [their_start]])]
    if looser:
        edges = np.concatenate([[[-1], [-1]], pairs, [[len(ours)], [len(theirs)]]], axis=1)
        for gap in np.flatnonzero((np.diff(edges) > 1).all(0)):
            (i, j), (i_end, j_end) = edges[:, gap] + 1, edges[:, gap + 1]
            inside = [(a[i:i_end], b[j:j_end]) for a, b in looser]
            found.append(_matched(inside, our_start + i, their_start + j))
    joined = np.concatenate(found, axis=1)
    return joined[:, joined[0].argsort()]


def _by_occurrence(ours: Rows, theirs: Rows) -> Indices:
    """Pairs the nth occurrence of each key with its nth on the other side.

    One line may copy several tensors, as their layouts require. So copies are only paired where
    both sides made equally many.
    """

    def numbered(keys: Rows) -> Rows:
        order = keys.argsort(kind="stable")
        ranked, numbers = keys[order], np.empty(len(keys), np.int64)
        numbers[order] = np.arange(len(keys)) - ranked.searchsorted(ranked)
        totals = ranked.searchsorted(keys, "right") - ranked.searchsorted(keys)
        return _combined(keys, numbers, totals * (keys % 2 == 1))

    _, i, j = np.intersect1d(numbered(ours), numbered(theirs), return_indices=True)
    return np.array([i, j], np.int64)[:, i.argsort()]


def _increasing(pairs: Indices) -> Indices:
    """The most pairs that are in the same order on both sides."""
    if (np.diff(pairs[1]) > 0).all():
        return pairs
    ends: list[int] = []  # the least last value of a series of each length
    lengths = []
    for value in pairs[1].tolist():
        length = bisect_left(ends, value)
        ends[length : length + 1] = [value]
        lengths.append(length)
    kept, wanted = [], len(ends) - 1
    for at in reversed(range(len(lengths))):
        if lengths[at] == wanted:
            kept.append(at)
            wanted -= 1
    return pairs[:, kept[::-1]]


def _with_gaps(pairs: Indices, ranges: tuple[range, range], is_cut: bool) -> Indices:
    """Adds a row for each unpaired op. In a gap, the side with fewer ops comes first."""
    count = pairs.shape[1]
    rows = [pairs + np.array([[ranges[0].start], [ranges[1].start]])]
    gaps, sizes = [np.arange(count)], [np.full(count, np.iinfo(np.int64).max)]
    for side, ops in enumerate(ranges):
        alone = np.setdiff1d(np.arange(len(ops)), pairs[side], assume_unique=True)
        gap = pairs[side].searchsorted(alone)
        if is_cut:
            alone, gap = alone[gap < count], gap[gap < count]
        rows.append(np.full((2, len(alone)), NONE))
        rows[-1][side] = alone + ops.start
        gaps.append(gap)
        sizes.append(np.bincount(gap)[gap])
    order = np.lexsort((np.concatenate(sizes), np.concatenate(gaps)))
    return np.concatenate(rows, axis=1)[:, order]
