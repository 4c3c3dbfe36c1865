"""Rounding or fault: scores a distance in error units.

An output must pass twice: by its largest error against its largest element, and by each error
against the size of its own element.
"""

import math
from dataclasses import replace
from functools import partial

from msgspec import structs

from samebits.records import Check
from samebits_daemon.judge.evidence import CheckEvidence, Flips, Floors, FloorsByElement
from samebits_daemon.judge.rounding.scores import Doubt, Rating, Score, worst
from samebits_daemon.model.cases import Reduction
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import (
    Difference,
    Distance,
    ElementFloors,
    LocalError,
    LocalTest,
    Observed,
)
from samebits_daemon.model.outputs import infinities_name, is_returned_tensor, is_update, size_name

_NOISE = 2.0**-20  # of its floor: a reference that is smaller than this is a true zero
_NO_DIGIT, _MOST_LOST = 1 / 4, 1 / 2  # of the largest element, and of an update
_FEW_GRADIENTS = 8  # more are those of a model
_MANY_ELEMENTS = 1 << 22
_WIDESPREAD, _FEWEST = 1 / 4, 64  # a share of an output's elements, and how many it must have


def score(evidence: CheckEvidence, result: str, other: str) -> Score:
    scores = scores_by_output(evidence, result, other)
    if any(each.rating is Rating.ROUNDING and each.units for each in scores):
        # A model often has a gradient that is truly zero, such as that of its keys' bias.
        scores = [each for each in scores if not _is_noise_around_zero(each)]
    if evidence.check is Check.BACKWARD and 2 * sum(s.is_worthless for s in scores) < len(scores):
        # In 16 bits, a few of a healthy model's gradients have elements with no right digit.
        scores = [replace(s, doubt=Doubt.TOO_SENSITIVE) if s.is_worthless else s for s in scores]
    return worst(scores)


def _is_noise_around_zero(scored: Score) -> bool:
    return scored.doubt is Doubt.TOO_SENSITIVE and scored.difference.scale < _NOISE * scored.floor


def scores_by_output(evidence: CheckEvidence, result: str, other: str) -> list[Score]:
    return [_allowing_for_long_sums(evidence, each) for each in _scores(evidence, result, other)]


def _scores(evidence: CheckEvidence, result: str, other: str) -> list[Score]:
    scores = [by_largest(evidence, each) for each in comparable(evidence, result, other)]
    reference = evidence.reference
    if not reference or not reference.elementwise or reference.reason:
        return scores
    needs_elements = partial(_needs_elements, against_reference=_is_reference(evidence, other))
    if not any(map(needs_elements, scores)):
        return scores
    local = evidence.context.local(result, other, evidence.local_settings)
    if evidence.check is Check.BACKWARD and len(scores) > _FEW_GRADIENTS:
        local = {name: _allowing_for_relus(each) for name, each in local.items()}
    return [
        _by_element(evidence, each, local[name], reference.element_floors)
        if needs_elements(each) and (name := each.difference.output) in local
        else each
        for each in scores
    ]


def _allowing_for_relus(error: LocalError) -> LocalError:
    """In a model, one flip moves a whole row of a gradient by twice what a mean is allowed."""
    if error.test is LocalTest.ELEMENTS:
        return error
    return structs.replace(error, units=error.units / 2)


def _allowing_for_long_sums(evidence: CheckEvidence, scored: Score) -> Score:
    """A captured op that adds in its own dtype may lose half an error unit in each addition."""
    call, difference = evidence.case.captured, scored.difference
    if not call or scored.rating is not Rating.BEYOND or difference.output == call.without_terms:
        return scored
    # Many such errors partly cancel. And however many terms a sum loses, it stays near its size.
    lost = min(call.terms / 2, scored.limit * math.sqrt(call.terms))
    if scored.units <= scored.limit + lost and difference.max_abs <= 2 * difference.scale:
        return replace(scored, rating=Rating.UNDECIDED, doubt=Doubt.LONG_SUM)
    return scored


def comparable(evidence: CheckEvidence, result: str, other: str) -> Distance:
    """Without the state and the text that `other` need not have.

    A user's reference function need not work in place, and a sweep in store format 1 recorded
    only returned tensors. The workload's own float64 run must have them all.
    """
    distance = evidence.context.distance(result, other)
    if not any(each.extra for each in distance):
        return distance
    if not evidence.case.declares_reference and _is_reference(evidence, other):
        return distance
    common = (each for each in distance if not each.extra or is_returned_tensor(each.output))
    return tuple(common) or distance


def _is_reference(evidence: CheckEvidence, result: str) -> bool:
    references = (evidence.reference, *evidence.second_references.values())
    return any(each and each.digest == result for each in references)


def _needs_elements(scored: Score, *, against_reference: bool) -> bool:
    """Whether its largest error was excused, and it must now be checked element by element."""
    difference = scored.difference
    # If rounding dominates both results, neither shows how large each element should be.
    exact = against_reference or is_update(difference.output)
    passed = scored.rating is Rating.ROUNDING or (exact and scored.doubt is Doubt.TOO_SENSITIVE)
    passed |= scored.doubt is Doubt.FLIPPED and difference.size >= _FEWEST
    # Where a kernel reaches a true zero by cancelling, the reference holds only float64's noise.
    has_size = difference.scale > _NOISE * scored.floor
    return passed and has_size and bool(difference.differing) and difference.dtype in FORMATS


def _by_element(
    evidence: CheckEvidence, scored: Score, error: LocalError, floors: ElementFloors | None
) -> Score:
    difference = scored.difference
    if scored.doubt is Doubt.FLIPPED:
        return _beyond_flips(evidence, scored, error, floors)
    if error.units > scored.limit:
        scored = replace(scored, units=error.units)
        if floors and floors.thorough:
            return replace(scored, rating=Rating.BEYOND, doubt="", local=error)
        # A few tries settle most cases. Only a fault, or bad luck, needs many.
        evidence.needs.add(FloorsByElement(thorough=floors is not None))
        return replace(scored, rating=Rating.UNDECIDED, doubt=Doubt.UNMEASURED)
    if scored.doubt is not Doubt.TOO_SENSITIVE:
        return scored
    if floors is None:
        evidence.needs.add(FloorsByElement(thorough=False))
        return scored
    if is_update(difference.output):  # the tensor that it updates has a verdict of its own
        if error.lost > _MOST_LOST:
            return replace(scored, doubt=Doubt.LOST_UPDATE)
        return replace(scored, rating=Rating.ROUNDING, doubt="")
    # What is smaller than the rounding of the inputs is as good as zero.
    matters = difference.scale > evidence.rounding(difference.dtype).eps * floors.largest_input
    # One captured op may be the last of a sum that is meant to cancel, as for a bias before a norm.
    matters &= evidence.case.captured is None
    if matters and difference.max_abs > _NO_DIGIT * difference.scale:
        return replace(scored, doubt=Doubt.NO_DIGIT)
    return scored


def _beyond_flips(
    evidence: CheckEvidence, scored: Score, error: LocalError, floors: ElementFloors | None
) -> Score:
    """A flip excuses the elements that it reaches, whose floors hold it, and not all the others."""
    if error.spread < _WIDESPREAD:
        return scored
    if floors and floors.thorough:
        return replace(scored, rating=Rating.BEYOND, doubt="")
    evidence.needs.add(FloorsByElement(thorough=floors is not None))
    return scored


def allowing_for_choices(evidence: CheckEvidence, scored: Score, *sides: Observed) -> Score:
    """Gives no verdict on an op with several right answers, unless both sides chose the same one.

    The runner makes that choice for eager code, but cannot for compiled code.
    """
    op = evidence.case.traits.not_unique if evidence.case.traits else ""
    if op and scored.rating is Rating.BEYOND and not all(s.runs.canonical for s in sides):
        return replace(scored, rating=Rating.UNDECIDED, doubt=f"{op} has several right answers")
    return scored


def by_largest(evidence: CheckEvidence, difference: Difference) -> Score:
    """Scores the largest error of an output against its largest element."""
    rounding = evidence.rounding(difference.dtype)
    eps, limit = rounding.eps, rounding.limit
    scored = partial(Score, difference, limit)
    if not difference.differing:
        return scored(Rating.ROUNDING, 0.0)
    if difference.sizes and _is_another_length(evidence, difference):
        return scored(Rating.BEYOND, math.inf)
    if difference.dtype not in FORMATS:
        return scored(*_discrete(evidence, difference))

    error, scale, tiny = difference.max_abs, difference.scale, rounding.tiny
    fails_without_floor = error > limit * eps * (scale + tiny)  # subnormals count in full
    unit = rounding.unit(scale, 0.0)
    # These floors cost seconds each, and below the limit a floor changes no verdict.
    is_large = evidence.case.captured is not None and difference.size > _MANY_ELEMENTS
    costly = evidence.check is Check.TRANSFORMS or is_large
    enough = limit if costly else 1
    if error <= enough * unit and not fails_without_floor:
        return scored(Rating.ROUNDING, error / unit)
    if math.isinf(error) and difference.size:
        if _is_flipped_mask(evidence, difference):
            return scored(Rating.UNDECIDED, math.inf, Doubt.FLIPPED)
        return scored(Rating.BEYOND, math.inf)

    floor = movement(evidence, Floors(), difference)
    unit = rounding.unit(scale, floor or 0.0)
    units, scored = error / unit, partial(scored, floor=floor or 0.0)
    if units <= limit:
        if fails_without_floor and 0 < scale <= limit * unit:  # zeros would pass as well
            return scored(Rating.UNDECIDED, units, Doubt.TOO_SENSITIVE)
        return scored(Rating.ROUNDING, units)
    if floor is None or (flip := movement(evidence, Flips(), difference)) is None:
        return scored(Rating.UNDECIDED, units, Doubt.UNMEASURED)
    if error <= 2 * flip:
        is_zero = not (scale or difference.sizes)
        return scored(Rating.UNDECIDED, units, Doubt.ZERO if is_zero else Doubt.FLIPPED)
    return scored(Rating.BEYOND, units)


def _is_another_length(evidence: CheckEvidence, difference: Difference) -> bool:
    """Whether a selection such as `y[y > 0.5]` gained or lost far more than flips can explain."""
    gap = max(difference.sizes) - min(difference.sizes)
    if gap <= _WIDESPREAD * max(difference.sizes):
        return False
    moved = movement(evidence, Flips(), replace(difference, output=size_name(difference.output)))
    return moved is not None and gap > 2 * moved + 2


def _is_flipped_mask(evidence: CheckEvidence, difference: Difference) -> bool:
    """Whether flips explain its infinities, as where a top-k filter fills in `-inf`."""
    if difference.nans or difference.infinite > _WIDESPREAD * difference.size:
        return False
    counted = replace(difference, output=infinities_name(difference.output))
    moved = movement(evidence, Flips(), counted) or 0.0
    return moved > 0 and difference.infinite <= 2 * moved + 2


def _discrete(evidence: CheckEvidence, difference: Difference) -> tuple[Rating, float, str]:
    """Integers that differ are beyond rounding, unless perturbing moves about as many."""
    if evidence.case.reduction is Reduction.CHECKSUMS:
        return Rating.UNDECIDED, math.inf, Doubt.CHECKSUMS
    if evidence.case.reduction is Reduction.ERROR_COUNT:
        return Rating.BEYOND, math.inf, ""
    for need in (Floors(), Flips()):
        moved = movement(evidence, need, difference)
        if moved is None:
            return Rating.UNDECIDED, math.inf, Doubt.UNMEASURED
        if math.isinf(moved):
            return Rating.UNDECIDED, math.inf, Doubt.FLIPPED
        if moved and difference.size and difference.differing <= 2 * moved + 2:
            # Garbage would pass as well, or as much as a decoder makes after one flipped token.
            if 2 * moved >= difference.size or 2 * difference.differing > difference.size > 8:
                return Rating.UNDECIDED, difference.differing / moved, Doubt.TOO_SENSITIVE
            return Rating.ROUNDING, difference.differing / moved, ""
    return Rating.BEYOND, math.inf, ""


def movement(evidence: CheckEvidence, need: Floors | Flips, difference: Difference) -> float | None:
    """How far rounding can move this output. 0 with no reference, None until measured."""
    reference = evidence.reference
    if reference is None:
        return 0.0 if evidence.case.random else None
    if reference.reason:
        return 0.0
    moved = reference.flips.get(need.lowered_to) if isinstance(need, Flips) else reference.floors
    if moved is None:
        evidence.needs.add(need)
        return None
    return moved.get(difference.output, 0.0)
