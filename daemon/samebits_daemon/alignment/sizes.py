"""Estimates from the sketches how large each difference is, and finds where it jumps.

Two correct devices differ in nearly every op, by a little more each time. A jump is an op whose
output is beyond rounding, and differs far more than its inputs did.
"""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.records import SweepRequest
from samebits_daemon.alignment.pairing import NONE, Pairing
from samebits_daemon.alignment.table import Indices, Mask, Rows, Table, spread
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.model.traces import PRECISIONS, SKETCH

Floats = NDArray[np.float32]
_GROWTH = 32  # a jump is this many times its inputs' difference, in relative and in absolute size
_BLOCK, _RECENT = 65_536, 256
_LIMITS = RoundingLimits.asked_by(SweepRequest())
# A sketch is summed in float32, and so cannot show less than that.
_ROUNDINGS = [_LIMITS.of(name or "float32", "float32") for name in PRECISIONS]
_EPS = np.array([each.eps for each in _ROUNDINGS], np.float32)
_LIMIT = np.array([each.eps * each.limit for each in _ROUNDINGS], np.float32)
# These rightly make a large difference out of a small one, at a threshold or near a pole.
_AMPLIFYING = re.compile(
    r"aten\.(_foreach_)?(threshold_backward|\w*(relu|tanh|shrink|abs|l1_loss|pool\w*)_backward|sig?n"
    r"|sgn|round|floor\w*|ceil|trunc|frac|fmod|remainder|div|addcdiv|reciprocal|rsqrt|log\w*|tan"
    r"|_fused_\w+|linalg_\w+|_linalg_\w+|fake_quantize\w+|grid_sampler\w+_backward)_?"
)


class Jump(NamedTuple):
    row: int
    size: float  # the relative difference of its output
    size_before: float  # of its inputs


def distance(ours: Rows, theirs: Rows) -> Floats:
    """The estimated L2 distance between outputs, from their rows."""
    with np.errstate(all="ignore"):
        gaps = [ours[f"sketch{n}"].astype(float) - theirs[f"sketch{n}"] for n in range(SKETCH)]
        return np.asarray(np.sqrt(sum(np.square(gap) for gap in gaps) / SKETCH), np.float32)


class Sizes:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        # For each side's outputs. NaN: not known.
        self._distances = [np.full(len(t.outputs), np.nan, np.float32) for t in pairing.tables]
        self._relative = [each.copy() for each in self._distances]
        rows = np.flatnonzero(pairing.paired)
        for compare in (self._compare_writers, self._compare_outputs):
            for start in range(0, len(rows), _BLOCK):
                compare(*(ops[rows[start : start + _BLOCK]] for ops in pairing.ops))

    def _compare_outputs(self, i: Indices, j: Indices) -> None:
        a, b = self._pairing.tables
        counts = a.ops["outputs"][i]
        self._compare(spread(a.first_output[i], counts), spread(b.first_output[j], counts))

    def _compare_writers(self, i: Indices, j: Indices) -> None:
        """A fused op and the last of its parts are not paired, but the same op reads them."""
        a, b = self._pairing.tables
        counts = a.ops["inputs"][i]
        ours, theirs = (t.inputs[spread(t.first_input[ops], counts)] for t, ops in ((a, i), (b, j)))
        whole = _is_whole_output(a, ours) & _is_whole_output(b, theirs)
        self._compare(ours["writer"][whole], theirs["writer"][whole])

    def _compare(self, ours: Indices, theirs: Indices) -> None:
        x, y = self._pairing.tables[0].outputs[ours], self._pairing.tables[1].outputs[theirs]
        known = (x["elements"] == y["elements"]) & (x["precision"] > 0) & (y["precision"] > 0)
        distances = np.where(known & (x["digest"] != 0), distance(x, y), np.nan)
        distances[(x["digest"] == y["digest"]) & (x["digest"] != 0)] = 0
        with np.errstate(all="ignore"):
            relative = np.where(distances == 0, 0, distances / np.maximum(x["norm"], y["norm"]))
        for side, outputs in enumerate((ours, theirs)):
            self._distances[side][outputs], self._relative[side][outputs] = distances, relative

    @cached_property
    def by_row(self) -> Floats:
        """The largest relative difference among each row's outputs, or NaN."""
        found = np.full(len(self._pairing.certain), np.nan, np.float32)
        for table, ops, sizes in zip(
            self._pairing.tables, self._pairing.ops, self._relative, strict=True
        ):
            by_op = _largest(sizes, table.ops["outputs"], np.fmax, np.nan)
            found[ops != NONE] = np.fmax(found[ops != NONE], by_op[ops[ops != NONE]])
        return found

    def first_jump(self) -> Jump | None:
        for start in range(0, len(self._pairing.certain), _BLOCK):
            if jumps := [jump for side in (0, 1) if (jump := self._jump_in(start, side))]:
                return min(jumps)
        return None

    def _jump_in(self, start: int, side: int) -> Jump | None:
        table, other = self._pairing.tables[side], self._pairing.tables[1 - side]
        ops = self._pairing.ops[side][start : start + _BLOCK]
        rows = np.flatnonzero(ops != NONE)
        counts = table.ops["outputs"][ops[rows]]
        outputs = spread(table.first_output[ops[rows]], counts)
        rows, precision = np.repeat(rows, counts), table.outputs["precision"][outputs]
        large = self._relative[side][outputs] > _LIMIT[precision]
        rows, outputs, precision = rows[large], outputs[large], precision[large]
        rows, first = np.unique(rows, return_index=True)  # of a foreach op, only one is looked at
        outputs, ops = outputs[first], ops[rows]
        if not len(rows):
            return None
        relative, absolute, norm, coarsest, unknown = self._inputs(side, table, other, ops)
        # An input from unpaired ops should differ no more than the last ops that were compared.
        for at in np.flatnonzero(unknown).tolist():
            recent = self.by_row[max(start + rows[at] - _RECENT, 0) : start + rows[at]]
            relative[at] = np.maximum(relative[at], np.nan_to_num(recent).max(initial=0))
        size, gap = self._relative[side][outputs], self._distances[side][outputs]
        eps = np.maximum(_EPS[precision[first]], _EPS[coarsest.astype(int)])
        amplifies = np.array([bool(_AMPLIFYING.fullmatch(name)) for name in table.names], bool)
        jumps = (size > _GROWTH * relative) & (gap > _GROWTH * absolute)
        jumps &= size > _LIMIT[coarsest.astype(int)]
        jumps &= self._pairing.paired[start + rows] | (unknown == 0)
        jumps &= gap > eps * norm  # a sum that cancels errs beside its terms
        jumps &= ~(amplifies[table.ops["name"][ops]] & (relative > 0))
        if not jumps.any():
            return None
        at = int(jumps.argmax())
        row = start + int(rows[at])
        if unknown[at] and row and not self._pairing.paired[row - 1]:
            row = self._pairing.gap(row - 1).start  # the fused op, if one side ran one
        return Jump(row, float(size[at]), float(relative[at]))

    def _inputs(self, side: int, table: Table, other: Table, ops: Indices) -> list[Floats]:
        """For each op, the largest of its inputs' two distances, norms and precisions.

        The last says whether it has a floating-point input whose distance is not known.
        """
        counts = table.ops["inputs"][ops]
        inputs = table.inputs[spread(table.first_input[ops], counts)]
        writers, written = inputs["writer"].clip(0), inputs["writer"] >= 0
        norm, precision = (table.outputs[name][writers] for name in ("norm", "precision"))
        norm, precision = np.where(written, norm, 0), np.where(written, precision, 0)
        relative, absolute = (
            np.where(written, sizes[side][writers], np.nan)
            for sizes in (self._relative, self._distances)
        )
        equal = other.holds(inputs["digest"])
        unknown = ~equal & np.isnan(relative) & (precision > 0) & (norm > 0)
        relative[equal | unknown] = absolute[equal | unknown] = 0
        columns = (relative, absolute, norm, precision, unknown)
        return [_largest(column, counts, np.maximum, 0) for column in columns]


def _is_whole_output(table: Table, inputs: Rows) -> Mask:
    """Whether each has exactly its writer's elements, in their order."""
    whole = (inputs["writer"] >= 0) & (inputs["layout"] == 0)
    whole[whole] = table.outputs["digest"][inputs["writer"][whole]] == inputs["digest"][whole]
    return np.asarray(whole)


def _largest(values: Rows, counts: Rows, larger: np.ufunc, empty: float) -> Floats:
    """Of each run of `counts` values."""
    found, some = np.full(len(counts), empty, np.float32), counts > 0
    if some.any():
        found[some] = larger.reduceat(values, (counts.cumsum(dtype=np.int64) - counts)[some])
    return found
