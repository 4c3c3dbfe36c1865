"""Rounding or fault: scores a distance in error units.

An output must pass twice: by its largest error against its largest element, and by each error
against the size of its own element.
"""

import math
from dataclasses import replace
from functools import partial

from samebits.records import Check
from samebits_daemon.judge.docket import Docket, Flips, Floors, FloorsByElement
from samebits_daemon.judge.scores import Doubt, Score, Standing, worst
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, Distance, ElementFloors, LocalError, Observed
from samebits_daemon.model.outputs import is_returned_tensor, is_update

_NOISE = 2.0**-20
_NO_DIGIT, _MOST_LOST = 1 / 4, 1 / 2  # of the largest element, and of an update


def score(docket: Docket, result: str, other: str) -> Score:
    return worst(scores_by_output(docket, result, other))


def scores_by_output(docket: Docket, result: str, other: str) -> list[Score]:
    scores = [by_largest(docket, each) for each in comparable(docket, result, other)]
    reference = docket.reference
    if not reference or not reference.elementwise or reference.reason:
        return scores
    is_open = partial(_is_open, against_reference=_is_reference(docket, other))
    if not any(map(is_open, scores)):
        return scores
    local = docket.setting.local(result, other, docket.gauge)
    return [
        _by_element(docket, each, local[name], reference.element_floors)
        if is_open(each) and (name := each.difference.output) in local
        else each
        for each in scores
    ]


def comparable(docket: Docket, result: str, other: str) -> Distance:
    """Without the state and the text that `other` need not have.

    A user's reference function need not work in place, and a sweep in store format 1 recorded
    only returned tensors. The workload's own float64 run has no such excuse.
    """
    distance = docket.setting.distance(result, other)
    if not any(each.extra for each in distance):
        return distance
    if not docket.case.declares_reference and _is_reference(docket, other):
        return distance
    common = (each for each in distance if not each.extra or is_returned_tensor(each.output))
    return tuple(common) or distance


def _is_reference(docket: Docket, result: str) -> bool:
    references = (docket.reference, *docket.second_references.values())
    return any(each and each.digest == result for each in references)


def _is_open(scored: Score, *, against_reference: bool) -> bool:
    """Whether its largest error leaves room for a fault in its smaller elements."""
    difference = scored.difference
    # Another result that is all rounding gives its elements no sizes to measure by.
    exact = against_reference or is_update(difference.output)
    passed = scored.standing is Standing.ROUNDING or (exact and scored.doubt is Doubt.DROWNED)
    # A true zero that a kernel reaches by cancelling has only float64's own noise for a size.
    has_size = difference.scale > _NOISE * scored.floor
    return passed and has_size and bool(difference.differing) and difference.dtype in FORMATS


def _by_element(
    docket: Docket, scored: Score, error: LocalError, floors: ElementFloors | None
) -> Score:
    difference = scored.difference
    if error.units > scored.limit:
        scored = replace(scored, units=error.units)
        if floors and floors.thorough:
            return replace(scored, standing=Standing.BEYOND, doubt="", local=error)
        # A few tries settle most cases. Only a fault, or bad luck, needs many.
        docket.wants.add(FloorsByElement(thorough=floors is not None))
        return replace(scored, standing=Standing.UNDECIDED, doubt=Doubt.UNMEASURED)
    if scored.doubt is not Doubt.DROWNED:
        return scored
    if floors is None:
        docket.wants.add(FloorsByElement(thorough=False))
        return scored
    if is_update(difference.output):  # the tensor that it updates has a verdict of its own
        if error.lost > _MOST_LOST:
            return replace(scored, doubt=Doubt.LOST_UPDATE)
        return replace(scored, standing=Standing.ROUNDING, doubt="")
    # What is smaller than the rounding of the inputs is as good as zero.
    matters = difference.scale > docket.rounding(difference.dtype).eps * floors.largest_input
    if matters and difference.max_abs > _NO_DIGIT * difference.scale:
        return replace(scored, doubt=Doubt.NO_DIGIT)
    return scored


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
    units, scored = error / unit, partial(scored, floor=floor or 0.0)
    if units <= limit:
        if fails_bare and 0 < scale <= limit * unit:  # zeros would pass as well
            return scored(Standing.UNDECIDED, units, Doubt.DROWNED)
        return scored(Standing.ROUNDING, units)
    if floor is None or (flip := movement(docket, Flips(), difference)) is None:
        return scored(Standing.UNDECIDED, units, Doubt.UNMEASURED)
    if error <= 2 * flip:
        return scored(Standing.UNDECIDED, units, Doubt.FLIPPED if scale else Doubt.ZERO)
    return scored(Standing.BEYOND, units)


def _discrete(docket: Docket, difference: Difference) -> tuple[Standing, float, str]:
    """Integers that differ are beyond rounding, unless a nudge moves about as many of them."""
    for want in (Floors(), Flips()):
        moved = movement(docket, want, difference)
        if moved is None:
            return Standing.UNDECIDED, math.inf, Doubt.UNMEASURED
        if math.isinf(moved):
            return Standing.UNDECIDED, math.inf, Doubt.FLIPPED
        if moved and difference.size and difference.differing <= 2 * moved + 2:
            if 2 * moved >= difference.size:  # garbage would pass as well
                return Standing.UNDECIDED, difference.differing / moved, Doubt.DROWNED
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
