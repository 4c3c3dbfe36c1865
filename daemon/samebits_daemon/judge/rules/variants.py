"""Judges a check of pairs, such as `variants`: compares each form with its plain form."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.lower_precision import explained_by, lowered_by
from samebits_daemon.judge.rounding.rule import score
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.judge.rules.repeats import above_noise
from samebits_daemon.model.checks import CHECKS
from samebits_daemon.model.evidence import Observed, Variant
from samebits_daemon.model.forms import batch_size

# The wording for particular forms. Any other form takes the wording in the table of checks.
_SIDES = {
    "grad": "grad differs from autograd",
    "vjp": "vjp differs from autograd",
    "jvp": "jvp differs from autograd",
    "split": "one convolution for each group differs from the grouped one",
    "served": "the result under no_grad differs from the usual one",
    "upstream": "the result with a non-contiguous upstream gradient differs from the usual one",
    "first_row": "the first row alone differs from itself in the batch",
    "last_row": "the last row alone differs from itself in the batch",
    "padding": "a sequence with no padding differs from itself in the padded batch",
    "cache": "the result token by token, with a cache, differs from one pass",
    "training": "the result in training mode, with dropout off, differs from inference mode",
}


def variant_mismatches(evidence: CheckEvidence) -> Iterator[Finding]:
    for observed in evidence.ok:
        for variant, *alike in _differing(observed):
            measure = partial(_gap, evidence, variant.name)
            gap = measure(observed)
            if gap is None or not (observed.runs.steady or above_noise(evidence, gap, observed)):
                continue
            severity = Severity.ERROR if gap.rating is Rating.BEYOND else Severity.INFO
            sides = _sides(evidence, [each.name for each in (variant, *alike)])
            claim = f"{sides} {gap.amount()}: {gap.against_limit()}"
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


def _differing(observed: Observed) -> Iterable[list[Variant]]:
    """Batch sizes that give the same bits as each other are one finding."""
    groups: dict[str, list[Variant]] = {}
    for each in observed.runs.variants:
        if each.results[0] != each.plain:
            key = each.results[0] if batch_size(each.name) else each.name
            groups.setdefault(key, []).append(each)
    return groups.values()


def _gap(evidence: CheckEvidence, name: str, observed: Observed) -> Score | None:
    variant = next((each for each in observed.runs.variants if each.name == name), None)
    return score(evidence, variant.results[0], variant.plain) if variant else None


def _sides(evidence: CheckEvidence, forms: list[str]) -> str:
    if forms[0] == "same_as":
        name = evidence.case.same_as
        return f"its same_as function{f', {name},' * bool(name)} differs from it"
    if sizes := [size for form in forms if (size := batch_size(form))]:
        return f"a row in a batch of {_ranges(sizes)} differs from itself alone"
    return _SIDES.get(forms[0]) or CHECKS[evidence.check].mismatch.format(form=forms[0])


def _ranges(numbers: list[int]) -> str:
    """Such as "2, 4 to 7 or 16"."""
    words = []
    for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0]):
        own = [str(number) for _, number in run]
        words += [f"{own[0]} to {own[-1]}"] if own[2:] else own
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
