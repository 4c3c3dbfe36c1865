"""Follows differences through two paired traces, and finds the op at which each begins.

An output that differs is labelled with its origin. If its op's inputs were equal, that is the op
itself. Otherwise it is the earliest origin among the inputs that differ.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from samebits_daemon.alignment.pairing import NONE, Pairing
from samebits_daemon.alignment.table import Indices, Table, any_in_runs, spread
from samebits_daemon.model.recordings import COLLECTIVE
from samebits_daemon.model.traces import RESULTS, UNINITIALISED, Site

_BLOCK = 65_536  # rows that are compared at once


class Entry(Enum):
    """How a difference got in."""

    OP = auto()  # the op gave other outputs for equal inputs
    LAYOUT = auto()  # the same, but an input's layout differed
    GENERATOR = auto()  # it drew from a generator in another state
    INPUT = auto()  # an input differed, though no earlier op's output did
    OTHER_TENSOR = auto()  # the same, but each side's input is a tensor that the other side has too
    ARGUMENT = auto()  # a plain argument or a shape differed
    UNINITIALISED = auto()  # an input differed, and came from `empty`
    COLLECTIVE = auto()  # this rank sent equal values, and received others
    UNPAIRED = auto()  # only one side ran the op


FROM_OUTSIDE = (Entry.INPUT, Entry.OTHER_TENSOR, Entry.ARGUMENT)


@dataclass(frozen=True, order=True)
class Origin:
    row: int  # of the pairing
    entry: Entry = field(compare=False)
    is_auxiliary: bool = field(default=False, compare=False)  # its first output was equal
    allocation: Site | None = field(default=None, compare=False)  # of the uninitialised memory


@dataclass(frozen=True)
class Difference:
    """An op with an output that differs, or an input if it is a collective or `RESULTS`."""

    row: int
    origin: Origin
    equal_elements: int = 0  # of its largest input that did not differ


def side_and_op(pairing: Pairing, row: int) -> tuple[int, int]:
    side = int(pairing.ops[0][row] == NONE)
    return side, int(pairing.ops[side][row])


def differences(pairing: Pairing) -> Iterator[Difference]:
    """In the order in which the ops ran."""
    walk = _Walk(pairing)
    for start in range(0, len(pairing.certain), _BLOCK):
        for row in walk.rows_to_visit(slice(start, start + _BLOCK)).tolist():
            if found := walk.visit(row):
                yield found


class _Side:
    def __init__(self, table: Table, ops: Indices) -> None:
        self.table, self._ops = table, ops
        self.inputs, self.outputs = table.inputs["digest"], table.outputs["digest"]
        self.labels: dict[int, Origin] = {}  # by output
        self.is_sink = table.has_name(RESULTS)
        self._collectives = {
            each.op for each in table.events[COLLECTIVE] if each.op < len(table.ops)
        }
        self.is_sink[list(self._collectives)] = True
        self._earlier: dict[int, tuple[Origin | None, int]] = {}

    def origin_of(self, input_: int) -> Origin | int:
        """The origin of what it holds, or else what first wrote its memory."""
        writer = int(self.table.inputs["writer"][input_])
        if writer >= 0 and self.outputs[writer] == self.inputs[input_]:  # it wrote all of it
            return self.labels.get(writer, writer)
        label, first = self._history(writer)
        if label is None and first >= 0 and (op := self.table.op_of(first)) in self._collectives:
            rows = np.flatnonzero(self._ops == op)
            return Origin(int(rows[0]), Entry.COLLECTIVE) if len(rows) else first
        return label or first

    def is_gathered(self, op: int, input_: int) -> bool:
        """An op such as `index` gives the tensor that it picks from the digest of its output."""
        ops, outputs = self.table.ops[op], self.table.outputs_of(op)
        is_first = input_ == self.table.first_input[op] and ops["inputs"] > 1
        return bool(is_first and outputs and self.inputs[input_] == self.outputs[outputs[0]])

    def _history(self, writer: int) -> tuple[Origin | None, int]:
        """The earliest label among the writes to parts of a memory, and the first such write."""
        chain, previous = [], self.table.outputs["previous"]
        while writer >= 0 and writer not in self._earlier:
            chain.append(writer)
            writer = int(previous[writer])
        label, first = self._earlier.get(writer, (None, writer))
        for writer in reversed(chain):
            label = min(filter(None, (label, self.labels.get(writer))), default=None)
            is_received = self.outputs[writer] == 0
            first = writer if is_received or first == NONE else first
            self._earlier[writer] = label, first
        return label, first


class _Walk:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._sides = [_Side(*each) for each in zip(pairing.tables, pairing.ops, strict=True)]

    def rows_to_visit(self, rows: slice) -> Indices:
        """All but the pairs that plainly agree."""
        ours, theirs = (ops[rows] for ops in self._pairing.ops)
        visit = (ours == NONE) | (theirs == NONE)
        paired = np.flatnonzero(~visit)
        (a, b), i, j = self._sides, ours[paired], theirs[paired]
        counts = a.table.ops["outputs"][i]
        mine, yours = (
            spread(a.table.first_output[i], counts),
            spread(b.table.first_output[j], counts),
        )
        visit[paired] = any_in_runs(a.outputs[mine] != b.outputs[yours], counts)
        sinks = a.is_sink[i]
        i, j, counts = i[sinks], j[sinks], a.table.ops["inputs"][i[sinks]]
        mine, yours = spread(a.table.first_input[i], counts), spread(b.table.first_input[j], counts)
        visit[paired[sinks]] |= any_in_runs(a.inputs[mine] != b.inputs[yours], counts)
        return np.asarray(np.flatnonzero(visit) + rows.start)

    def visit(self, row: int) -> Difference | None:
        i, j = (int(ops[row]) for ops in self._pairing.ops)
        if NONE in (i, j):
            return self._unpaired(row, int(i == NONE), max(i, j))
        return self._paired(row, i, j)

    def _paired(self, row: int, i: int, j: int) -> Difference | None:
        a, b = self._sides
        outputs = zip(a.table.outputs_of(i), b.table.outputs_of(j), strict=True)
        differing = [(x, y) for x, y in outputs if a.is_sink[i] or a.outputs[x] != b.outputs[y]]
        if not (self._pairing.certain[row] or a.is_sink[i]):  # it may be paired with the wrong op
            differing = [
                (x, y)
                for x, y in differing
                if not (b.table.holds(a.outputs[x]) and a.table.holds(b.outputs[y]))
            ]
            if not differing:
                return None
        sources: list[Origin | int] = []
        equal_elements, other_layout, swapped = 0, False, True
        for x, y in zip(a.table.inputs_of(i), b.table.inputs_of(j), strict=True):
            if a.table.inputs["layout"][x] != b.table.inputs["layout"][y]:
                other_layout = True  # so the digests say nothing, and only the labels do
                found = (a.origin_of(x), b.origin_of(y))
                sources += [each for each in found if isinstance(each, Origin)]
            elif a.inputs[x] == b.inputs[y]:
                equal_elements = max(equal_elements, int(a.table.inputs["elements"][x]))
            else:
                sources += (found := (a.origin_of(x), b.origin_of(y)))
                if not any(isinstance(each, Origin) for each in found):
                    if a.is_gathered(i, x):
                        equal_elements = max(equal_elements, int(a.table.inputs["elements"][x]))
                    swapped &= bool(b.table.holds(a.inputs[x]) and a.table.holds(b.inputs[y]))
        origin = min((each for each in sources if isinstance(each, Origin)), default=None)
        if origin is None:
            if a.is_sink[i] and not sources:
                return None
            is_auxiliary = bool(differing) and differing[0][0] != a.table.first_output[i]
            origin = Origin(row, self._entry(i, j, sources, swapped, other_layout), is_auxiliary)
            if empty := [at for at in sources[::2] if isinstance(at, int) and at <= UNINITIALISED]:
                allocation = a.table.sites[UNINITIALISED - empty[0]]
                origin = Origin(row, Entry.UNINITIALISED, allocation=allocation)
        for x, y in differing:
            a.labels[x] = b.labels[y] = origin
        return Difference(row, origin, equal_elements)

    def _entry(
        self, i: int, j: int, sources: list[Origin | int], swapped: bool, other_layout: bool
    ) -> Entry:
        ours, theirs = self._sides[0].table.ops[i], self._sides[1].table.ops[j]
        if sources:
            return Entry.OTHER_TENSOR if swapped else Entry.INPUT
        if ours["arguments"] != theirs["arguments"]:
            return Entry.ARGUMENT
        if ours["generator"] != theirs["generator"]:
            return Entry.GENERATOR
        return Entry.LAYOUT if other_layout else Entry.OP

    def _unpaired(self, row: int, side: int, op: int) -> Difference | None:
        """Its tensors differ if the other side has no tensor with the same bits."""
        own, other = self._sides[side], self._sides[1 - side].table
        inputs, outputs = own.table.inputs_of(op), own.table.outputs_of(op)
        known = other.holds(own.outputs[outputs.start : outputs.stop]).tolist()
        differing = [
            at for at, held in zip(outputs, known, strict=True) if own.is_sink[op] or not held
        ]
        if not (differing or own.is_sink[op]):
            return None
        known = other.holds(own.inputs[inputs.start : inputs.stop]).tolist()
        sources = [own.origin_of(at) for at, held in zip(inputs, known, strict=True) if not held]
        origin = min((each for each in sources if isinstance(each, Origin)), default=None)
        if origin is None and own.table.name(op) == RESULTS and not sources:
            return None
        origin = origin or Origin(row, Entry.UNPAIRED)
        own.labels.update(dict.fromkeys(differing, origin))
        return Difference(row, origin)
