"""Holds each form under `transforms` and `variants` against its plain form."""

from collections.abc import Iterator
from functools import partial

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.docket import Docket
from samebits_daemon.judge.lowering import explained_by, lowered_by
from samebits_daemon.judge.repeats import above_noise
from samebits_daemon.judge.scores import Score, Standing
from samebits_daemon.judge.units import score
from samebits_daemon.model.evidence import Observed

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


def variant_mismatches(docket: Docket) -> Iterator[Finding]:
    for observed in docket.ok:
        for variant in observed.runs.variants:
            if variant.results[0] == variant.plain:
                continue
            measure = partial(_gap, docket, variant.name)
            gap = measure(observed)
            if gap is None or not (observed.runs.steady or above_noise(docket, gap, observed)):
                continue
            severity = Severity.ERROR if gap.standing is Standing.BEYOND else Severity.INFO
            claim = f"{_sides(variant.name)} {gap.amount()}: {gap.against_limit()}"
            if flag := lowered_by(docket, observed, measure):
                severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
            yield docket.finding(
                Kind.VARIANT_MISMATCH,
                severity,
                observed,
                claim,
                variant=variant.name,
                **gap.figures,
            )


def _gap(docket: Docket, name: str, observed: Observed) -> Score | None:
    variant = next((each for each in observed.runs.variants if each.name == name), None)
    return score(docket, variant.results[0], variant.plain) if variant else None


def _sides(name: str) -> str:
    if name.startswith("vmap"):
        return f"{name} differs from a loop"
    return _SIDES.get(name, f"the result on {name} inputs differs from the usual one")
