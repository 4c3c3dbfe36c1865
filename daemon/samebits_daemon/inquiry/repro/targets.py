"""Works out from observations what a script must do to show a finding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from samebits.records import Check, Finding, Kind
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.rule import allowing_for_choices, scores_by_output
from samebits_daemon.judge.rounding.scores import Rating, Score, worst
from samebits_daemon.judge.rules.repeats import above_noise
from samebits_daemon.messages.repro import Limit
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import takes_reference
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, Observed, Runs
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.tensors.results import unpack_result

_MARGIN = 2  # a shrunk case must exceed the limit by this factor, to show reliably


@dataclass(frozen=True, kw_only=True)
class ReproTarget:
    """A case that shows a finding, and how. The fields are those of a `ScriptSpec`."""

    case: Case
    variant: str = ""
    other: str = ""  # a digest
    outputs: tuple[str, ...] = ()
    limits: dict[str, Limit] = field(default_factory=dict)
    steady: bool = True
    across_processes: bool = False
    wrong_input: str = ""
    undecided: bool = False  # whether the sweep could not tell it from rounding
    excess: float = 0.0  # its worst error over that output's limit

    def can_replace(self, first: "ReproTarget") -> bool:
        """Whether it shows the same finding as clearly as `first`, with no new race or NaN."""
        return (
            (self.steady or not first.steady)
            and set(self.outputs) <= set(first.outputs)
            and (self.wrong_input, self.undecided) == (first.wrong_input, first.undecided)
            and math.isinf(self.excess) == math.isinf(first.excess)
            and self.excess >= min(_MARGIN, first.excess)
        )


class TargetFinder:
    """For the kinds of finding that compare two results, it scores them as the judge does."""

    def __init__(self, inquiry: Inquiry, finding: Finding, check: Check) -> None:
        self._inquiry, self._finding, self._check = inquiry, finding, check

    @cached_property
    def _references(self) -> References:
        return self._inquiry.references()

    def target(
        self, case: Case, sides: Sequence[Observed], like: ReproTarget | None = None
    ) -> ReproTarget | None:
        """`sides` are the finding's own observation and any that it is compared with."""
        kind, runs = self._finding.kind, sides[0].runs
        if kind is Kind.GRADCHECK_FAILED:
            wrong = runs.disagreement
            return ReproTarget(case=case, wrong_input=wrong.input) if wrong else None
        variant = like.variant if like else self._finding.variant or _differing_form(sides)
        base = ReproTarget(
            case=case, variant=variant, steady=all(each.runs.steady for each in sides)
        )
        by_bits = not like.limits if like else kind is Kind.SUSPECT_DEVICE
        if not by_bits and (found := self._beyond_rounding(base, sides, like)):
            return found
        if kind is Kind.INACCURATE or (like and like.limits):
            return None
        return self._in_any_bit(base, sides, like)

    def _compared(
        self, sides: Sequence[Observed], variant: str, *, canonical: bool
    ) -> tuple[tuple[str, ...], str]:
        """The results, and the one that they are compared with unless that is the reference."""
        ours, *theirs = (_results(each.runs, variant, canonical) for each in sides)
        if self._finding.kind is Kind.VARIANT_MISMATCH:
            theirs = [tuple(each.plain for each in sides[0].runs.variants if each.name == variant)]
        return ours, theirs[0][0] if theirs and theirs[0] else ""

    def _in_any_bit(
        self, base: ReproTarget, sides: Sequence[Observed], like: ReproTarget | None
    ) -> ReproTarget | None:
        results, other = self._compared(sides, base.variant, canonical=False)
        if not other or not (odd := [each for each in results if each != other]):
            return None
        names = list(unpack_result(self._inquiry.store.tensors.get(other)))
        differing = {
            d.output for d in self._inquiry.distances.between(odd[0], other) if d.differing
        }
        # A faulty device may corrupt another output next time. Also, 0 and -0 differ in bits but
        # not in distance.
        if differing and self._finding.kind is not Kind.SUSPECT_DEVICE:
            names = [name for name in names if name in differing]
        outputs = tuple(name for name in names if not like or name in like.outputs)
        return replace(base, other=other, outputs=outputs) if outputs else None

    def _beyond_rounding(
        self, base: ReproTarget, sides: Sequence[Observed], like: ReproTarget | None
    ) -> ReproTarget | None:
        results, other = self._compared(sides, base.variant, canonical=True)
        accuracy = self._finding.kind is Kind.INACCURATE
        if not results or results == (other,):
            return None
        evidence = self._evidence(base.case)
        other = evidence.reference.digest if accuracy and evidence.reference else other
        if not other:
            return None
        needed = min(_MARGIN, like.excess) if like and not like.undecided else 0.0

        def rule(own: CheckEvidence) -> tuple[list[Score], list[Score]]:
            scores = _by_output(own, results, other, sides)
            scores = [each for each in scores if not like or each.difference.output in like.outputs]
            return scores, [
                each
                for each in scores
                if each.rating is Rating.BEYOND
                and (accuracy or base.steady or above_noise(own, each, *sides))
            ]

        # A floor is slow to measure, and can only lower a score.
        if all(each.units < needed * each.limit for each in assess(evidence, rule).conclusion[0]):
            return None
        ((scores, beyond),) = self._inquiry.settle(self._references, [evidence], rule)
        if all(each.units < needed * each.limit for each in scores):
            return None
        undecided = [each for each in scores if accuracy and each.rating is Rating.UNDECIDED]
        worthless = [each for each in undecided if each.is_worthless]
        if not (chosen := beyond or worthless or undecided):
            return None
        if plain := [each for each in chosen if not each.local]:
            limits = {each.difference.output: _limit(evidence, each) for each in plain}
            excess = max(_excess(each.difference, limits[each.difference.output]) for each in plain)
        else:
            most = worst(chosen)
            limits = {most.difference.output: self._local_limit(evidence, most, results[0], other)}
            excess = most.units / most.limit
        return replace(
            base,
            other=other,
            outputs=tuple(limits),
            limits=limits,
            undecided=not beyond,
            excess=excess,
        )

    def _local_limit(
        self, evidence: CheckEvidence, scored: Score, result: str, other: str
    ) -> Limit:
        assert scored.local is not None
        errors = self._inquiry.distances.local_errors(result, other, evidence.local_settings)
        weights = errors[scored.difference.output].weights(scored.local)
        return Limit(0.0, scored.limit, scored.local.test, weights.tobytes())

    def _evidence(self, case: Case) -> CheckEvidence:
        planned = [(case, self._check)] if takes_reference(case, self._check) else []
        made = self._references.for_all(planned)
        return self._inquiry.evidence(case, self._check, made.get((case.id, self._check)))


def _results(runs: Runs, variant: str, canonical: bool) -> tuple[str, ...]:
    if runs.variants:
        return next((each.results for each in runs.variants if each.name == variant), ())
    return runs.comparable if canonical else runs.kept


def _differing_form(sides: Sequence[Observed]) -> str:
    for each in sides[0].runs.variants:
        if each.results != _results(sides[-1].runs, each.name, canonical=False):
            return each.name
    return ""


def _by_output(
    evidence: CheckEvidence, results: Sequence[str], other: str, sides: Sequence[Observed]
) -> list[Score]:
    """The worst score of each output, where the judge gives only the worst of all."""
    found: dict[str, list[Score]] = {}
    for scored in (
        each for result in results for each in scores_by_output(evidence, result, other)
    ):
        found.setdefault(scored.difference.output, []).append(
            allowing_for_choices(evidence, scored, *sides)
        )
    return [worst(each) for each in found.values()]


def _limit(evidence: CheckEvidence, scored: Score) -> Limit:
    """An undecided output gets no allowance for perturbations, since that would allow any error."""
    difference, reference = scored.difference, evidence.reference
    floor = flip = 0.0
    if reference and scored.rating is Rating.BEYOND:
        floor = (reference.floors or {}).get(difference.output, 0.0)
        flip = reference.flips.get("", {}).get(difference.output, 0.0)
    if difference.dtype not in FORMATS:
        return Limit(1, 2 * max(floor, flip) + 2 if floor or flip else 0)
    unit = evidence.rounding(difference.dtype).unit(difference.scale, floor)
    return Limit(unit, max(scored.limit, 2 * flip / unit if math.isfinite(flip) else 0))


def _excess(difference: Difference, limit: Limit) -> float:
    gap = difference.max_abs if difference.dtype in FORMATS else difference.differing
    return gap / limit.unit / (limit.units or 0.5)
