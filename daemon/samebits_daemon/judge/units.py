"""Rounding or fault: scores a distance in error units.

error_units = max|out - ref| / (eps * max|ref| + floor + tiny)
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

from samebits.records import Check
from samebits_daemon.judge.docket import Docket, Flips, Floors
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, Observed
from samebits_daemon.model.findings import NO_VERDICT

_DROWNED = "rounding can move this result by as much as its own size"
_FLIPPED = "rounding can flip a discrete choice in it, such as a relu, a max or a cast"
_ZERO = "its true value is zero throughout, and rounding can give this much"
UNMEASURED = "how far rounding can move it could not be measured"


class Standing(IntEnum):
    ROUNDING = 0
    UNDECIDED = 1
    BEYOND = 2


@dataclass(frozen=True)
class Score:
    """The score of the output that fares worst."""

    difference: Difference
    limit: float
    standing: Standing
    units: float
    doubt: str = ""  # why it is undecided
    floor: float = 0.0

    @property
    def figures(self) -> dict[str, float | bool]:
        undecided = self.standing is Standing.UNDECIDED
        return {
            "max_abs": self.difference.max_abs,
            "error_units": self.units,
            "undecided": undecided,
        }

    def amount(self) -> str:
        """How much and where."""
        each = self.difference
        where = f"{each.output} at {list(each.index)}" if each.index else each.output
        if each.remark:
            return f"in {where}: {each.remark}"
        if each.dtype not in FORMATS:
            return f"in {each.differing} of {each.size} elements, most in {where}"
        if not each.max_abs:
            return "only in choices that are equally right, such as the sign of a zero"
        return f"by up to {each.max_abs:.2g} in {where}"

    def against_limit(self) -> str:
        if self.standing is Standing.UNDECIDED:
            return f"{NO_VERDICT}, since {self.doubt}"
        side = "beyond" if self.standing is Standing.BEYOND else "within"
        units = f"{self.units:,.0f}" if 100 <= self.units < 1e6 else f"{self.units:.3g}"
        return f"{units} error units, {side} the rounding limit of {self.limit:g}"


def worst(scores: Iterable[Score]) -> Score:
    return max(scores, key=lambda each: (each.standing, each.units / each.limit))


def score(docket: Docket, result: str, other: str) -> Score:
    return worst(scores_by_output(docket, result, other))


def scores_by_output(docket: Docket, result: str, other: str) -> list[Score]:
    return [by_largest(docket, each) for each in docket.setting.distance(result, other)]


def allowing_for_choices(docket: Docket, scored: Score, *sides: Observed) -> Score:
    """Compiled code cannot be brought to one of several right answers, as eager code is."""
    op = docket.case.traits.not_unique if docket.case.traits else ""
    if op and scored.standing is Standing.BEYOND and not all(s.runs.canonical for s in sides):
        return replace(scored, standing=Standing.UNDECIDED, doubt=f"{op} has several right answers")
    return scored


def by_largest(docket: Docket, difference: Difference) -> Score:
    """Scores the largest error of an output against its largest element."""
    rounding = docket.rounding(difference.dtype)
    eps, limit = rounding.eps, rounding.limit
    scored = partial(Score, difference, limit)
    if not difference.differing:
        return scored(Standing.ROUNDING, 0.0)
    if difference.dtype not in FORMATS:
        return scored(*_discrete(docket, difference))

    error, scale, tiny = difference.max_abs, difference.scale, rounding.tiny
    fails_bare = error > limit * eps * (scale + tiny)  # with no floor, and subnormals honoured
    unit = rounding.unit(scale, 0.0)
    # A floor for every transform costs seconds, and below the limit it changes no verdict.
    enough = limit if docket.check is Check.TRANSFORMS else 1
    if error <= enough * unit and not fails_bare:
        return scored(Standing.ROUNDING, error / unit)
    if math.isinf(error) and difference.size:
        return scored(Standing.BEYOND, math.inf)

    floor = movement(docket, Floors(), difference)
    unit = rounding.unit(scale, floor or 0.0)
    units = error / unit
    if units <= limit:
        if fails_bare and 0 < scale <= limit * unit:  # zeros would pass as well
            return scored(Standing.UNDECIDED, units, _DROWNED)
        return scored(Standing.ROUNDING, units)
    if floor is None or (flip := movement(docket, Flips(), difference)) is None:
        return scored(Standing.UNDECIDED, units, UNMEASURED)
    if error <= 2 * flip:
        return scored(Standing.UNDECIDED, units, _FLIPPED if scale else _ZERO)
    return scored(Standing.BEYOND, units, floor=floor)


def _discrete(docket: Docket, difference: Difference) -> tuple[Standing, float, str]:
    """Integers that differ are beyond rounding, unless a nudge moves about as many of them."""
    for want in (Floors(), Flips()):
        moved = movement(docket, want, difference)
        if moved is None:
            return Standing.UNDECIDED, math.inf, UNMEASURED
        if math.isinf(moved):
            return Standing.UNDECIDED, math.inf, _FLIPPED
        if moved and difference.size and difference.differing <= 2 * moved + 2:
            if 2 * moved >= difference.size:  # garbage would pass as well
                return Standing.UNDECIDED, difference.differing / moved, _DROWNED
            return Standing.ROUNDING, difference.differing / moved, ""
    return Standing.BEYOND, math.inf, ""


def movement(docket: Docket, want: Floors | Flips, difference: Difference) -> float | None:
    """0 where there is no reference to nudge, and None where it has yet to be nudged."""
    reference = docket.reference
    if reference is None:
        return 0.0 if docket.case.random else None
    if reference.reason:
        return 0.0
    moved = reference.flips.get(want.lowered_to) if isinstance(want, Flips) else reference.floors
    if moved is None:
        docket.wants.add(want)
        return None
    return moved.get(difference.output, 0.0)
