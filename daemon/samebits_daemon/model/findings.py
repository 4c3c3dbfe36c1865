"""What a finding is about, whether a waiver covers it, and whether it fails a sweep."""

from collections.abc import Sequence

from samebits.records import Check, Finding, Kind, Severity, Waiver
from samebits_daemon.model.cases import Case
from samebits_daemon.model.names import matches_any

NO_VERDICT = "no accuracy verdict"  # the wording of an undecided finding
RACES = (Kind.NONDETERMINISTIC, Kind.NOT_REENTRANT)
DEFECTS = (Kind.INVALID_RESULT, Kind.SIDE_EFFECT)  # found by a trial run, not by comparing

CaseKey = tuple[str, str, int, str]  # identifies a case across sweeps, even if its inputs change
ObservationKey = tuple[
    CaseKey, Check, str, str
]  # likewise an observation: case, check, config and device


def case_key(of: Case | Finding) -> CaseKey:
    return of.suite, of.workload, of.sample, of.dtype


def affected_devices(finding: Finding) -> tuple[str, ...]:
    """Return the finding's devices, without the one that they were only compared with."""
    compared = finding.kind is Kind.DEVICE_MISMATCH and len(finding.devices) > 1
    return finding.devices[:-1] if compared else finding.devices


def observation_keys(finding: Finding) -> list[ObservationKey]:
    return [
        (case_key(finding), finding.check, finding.config, each)
        for each in affected_devices(finding)
    ]


def covers(waiver: Waiver, finding: Finding) -> bool:
    """Whether the waiver matches, ignoring its expiry. It must match every affected device."""
    return (
        (not waiver.findings or finding.id in waiver.findings)
        and may_cover(waiver, finding.kind, finding.config, finding.workload)
        and all(_fits(device, waiver.devices) for device in affected_devices(finding))
    )


def may_cover(waiver: Waiver, kind: Kind, config: str, workload: str) -> bool:
    """Whether it matches such findings, if their ids and devices fit too."""
    return (
        (not waiver.kinds or kind in waiver.kinds)
        and (not waiver.configs or config in waiver.configs)
        and _fits(workload, waiver.match)
    )


def _fits(name: str, globs: Sequence[str]) -> bool:
    return not globs or matches_any(name, globs)


def fails(finding: Finding, fail_on: Severity) -> bool:
    return finding.severity.rank >= fail_on.rank and not finding.waiver
