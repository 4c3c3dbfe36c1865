"""Judges a check of pairs, such as `variants`: compares each form with its plain form."""

from collections.abc import Iterator
from functools import partial

from samebits.records import Check, Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.lower_precision import explained_by, lowered_by
from samebits_daemon.judge.rounding.rule import score
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.judge.rules.repeats import above_noise
from samebits_daemon.model.checks import CHECKS
from samebits_daemon.model.evidence import Observed

# The wording for particular forms. Any other form takes the wording in the table of checks.
_SIDES = {
    "grad": "grad differs from autograd",
    "vjp": "vjp differs from autograd",
    "jvp": "jvp differs from autograd",
    "split": "one convolution for each group differs from the grouped one",
    "same_as": "its same_as function differs from it",
    "served": "the result under no_grad differs from the usual one",
    "upstream": "the result with a non-contiguous upstream gradient differs from the usual one",
    "first_row": "the first row alone differs from itself in the batch",
    "last_row": "the last row alone differs from itself in the batch",
}


def variant_mismatches(evidence: CheckEvidence) -> Iterator[Finding]:
    for observed in evidence.ok:
        for variant in observed.runs.variants:
            if variant.results[0] == variant.plain:
                continue
            measure = partial(_gap, evidence, variant.name)
            gap = measure(observed)
            if gap is None or not (observed.runs.steady or above_noise(evidence, gap, observed)):
                continue
            severity = Severity.ERROR if gap.rating is Rating.BEYOND else Severity.INFO
            claim = f"{_sides(evidence.check, variant.name)} {gap.amount()}: {gap.against_limit()}"
            if flag := lowered_by(evidence, observed, measure):
                severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
            yield evidence.finding(
                Kind.VARIANT_MISMATCH,
                severity,
                observed,
                claim,
                variant=variant.name,
                **gap.figures,
            )


def _gap(evidence: CheckEvidence, name: str, observed: Observed) -> Score | None:
    variant = next((each for each in observed.runs.variants if each.name == name), None)
    return score(evidence, variant.results[0], variant.plain) if variant else None


def _sides(check: Check, form: str) -> str:
    return _SIDES.get(form) or CHECKS[check].mismatch.format(form=form)
