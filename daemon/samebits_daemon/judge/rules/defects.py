"""Turns the defects that a case's trial run found into findings."""

from collections.abc import Iterator, Sequence

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.model.cases import Defect, DefectKind
from samebits_daemon.model.evidence import Observed

_SEVERITIES = {Kind.INVALID_RESULT: Severity.ERROR, Kind.SIDE_EFFECT: Severity.WARNING}


def defects(evidence: CheckEvidence, others: Sequence[Finding]) -> Iterator[Finding]:
    """`others` are the evidence's findings so far."""
    found = evidence.case.defects(evidence.check)
    errors = [f for f in others if f.kind is Kind.INACCURATE and f.severity is not Severity.INFO]
    inaccurate = {(each.devices[0], each.config) for each in errors}
    for observed in evidence.ok if found else ():
        # A NaN that the reference does not have is reported already.
        nan = (observed.device, observed.config) not in inaccurate
        shown = [
            each
            for each in found
            if each.kind is not DefectKind.NAN or (nan and _has_nan(evidence, observed, each))
        ]
        for kind, severity in _SEVERITIES.items():
            if claims := [str(each) for each in shown if each.finding_kind is kind]:
                yield evidence.finding(kind, severity, observed, "; ".join(claims))


def _has_nan(evidence: CheckEvidence, observed: Observed, defect: Defect) -> bool:
    """Whether this run has the NaN too. The trial run was on a CPU, under other flags."""
    outputs = (
        each for kept in observed.runs.kept for each in evidence.context.distance(kept, kept)
    )
    return any(each.nans and each.output in defect.outputs for each in outputs)
