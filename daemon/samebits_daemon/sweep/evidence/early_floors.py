"""Measures noise floors before the sweep is judged, so that a time budget sees what they cost."""

from collections.abc import Mapping
from contextlib import suppress

from samebits.records import Check, Status, Sweep
from samebits_daemon.judge.evidence import CheckEvidence, JudgeContext
from samebits_daemon.judge.rounding.rule import score
from samebits_daemon.model.evidence import Reference
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.tensors.blob_store import DamagedTensorError


def measure_floors(
    store: Store,
    sweep: Sweep,
    context: JudgeContext,
    references: References,
    made: Mapping[tuple[str, Check], Reference],
) -> None:
    """Score the results against the references in `made`. Only what that measured is kept."""
    evidences = (
        CheckEvidence(
            context=context,
            case=case.asked_for(sweep.request.checks),
            check=check,
            observations=[each.on(("", ""), 0.0) for each in observations.outcomes.values()],
            reference=reference,
        )
        for case, checks in store.evidence.checks_by_case(sweep.id)
        for check, observations in checks.items()
        if (reference := made.get((case.id, check))) and reference.digest
    )
    for _ in references.settle(evidences, _score_all, sweep.request.repeats):
        pass


def _score_all(evidence: CheckEvidence) -> None:
    assert evidence.reference is not None
    ok = (each for each in evidence.observations if each.status is Status.OK)
    with suppress(DamagedTensorError):  # the judge will report it
        for result in {result for each in ok for result in each.runs.comparable}:
            score(evidence, result, evidence.reference.digest)
