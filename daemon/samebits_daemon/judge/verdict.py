"""Judges one check of one case, over all its devices and configs."""

from dataclasses import dataclass, replace

from samebits.records import Check, Finding
from samebits_daemon.judge.accuracy import Accuracy
from samebits_daemon.judge.docket import Docket
from samebits_daemon.judge.mismatches import config_mismatches, device_mismatches
from samebits_daemon.judge.repeats import gradient_checks, nondeterministic
from samebits_daemon.judge.units import Standing
from samebits_daemon.judge.variants import variant_mismatches
from samebits_daemon.model.evidence import Observed

GRADCHECKS = (Check.GRADCHECK, Check.GRADGRADCHECK)
PAIRED = (Check.TRANSFORMS, Check.VARIANTS)


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    observations: list[Observed]  # with their error units, where there is an accuracy verdict


def judge(docket: Docket) -> Verdict:
    """Afterwards `docket.wants` holds the evidence that could still change the verdict."""
    docket.wants.clear()
    if docket.check in GRADCHECKS:
        return Verdict(list(gradient_checks(docket)), list(docket.observations))
    if docket.check in PAIRED:
        findings = [*nondeterministic(docket), *variant_mismatches(docket)]
        return Verdict(findings, list(docket.observations))

    accuracy = Accuracy(docket)
    findings = [
        *nondeterministic(docket),
        *accuracy.findings(),
        *device_mismatches(docket, accuracy),
        *config_mismatches(docket, accuracy),
    ]
    scored = {}
    for observed in docket.ok:
        if (error := accuracy.of(observed)) and error.standing is not Standing.UNDECIDED:
            scored[observed.device, observed.config] = replace(observed, error_units=error.units)
    return Verdict(findings, [scored.get((o.device, o.config), o) for o in docket.observations])
