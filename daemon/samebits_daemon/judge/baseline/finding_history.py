"""Tracks the findings that a schedule has reported, and updates them after each sweep."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from samebits.records import Device, Finding, Kind
from samebits_daemon.judge.baseline.known_findings import (
    KnownFindings,
    LaterObservations,
    as_reported,
    identity,
)
from samebits_daemon.model.findings import ObservationKey, affected_devices, observation_keys
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.reported_findings import ReportedFinding

# A race counts as fixed after this many sweeps in a row ran its case without showing it. A race
# that shows in a fifth of all sweeps hides for that long once in 800 times.
QUIET_SWEEPS = 30

ObservationLookup = Callable[[Iterable[Finding]], Iterator[tuple[Finding, LaterObservations]]]


@dataclass
class Update:
    seen: list[ReportedFinding] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # findings' ids


class FindingHistory:
    """Tells which findings of one sweep are new. `accepted` are the findings of its baseline."""

    def __init__(
        self,
        reported_findings: Iterable[ReportedFinding],
        devices: Mapping[str, Device],
        baseline: str = "",
        accepted: Iterable[Finding] = (),
    ) -> None:
        self._devices, self._baseline = devices, baseline
        self._reported_findings: dict[str, ReportedFinding] = {}
        self._outdated: list[str] = []
        for each in reported_findings:
            if (each.gone or each.finding.kind is Kind.DRIFT) and each.baseline != baseline:
                self._outdated += [each.finding.id] if baseline else []
            else:
                self._reported_findings[each.finding.id] = each
        self._open = [each for each in self._reported_findings.values() if not each.gone]
        gone = {identity(each.finding) for each in self._reported_findings.values() if each.gone}
        per_device = (each for finding in accepted for each in _by_device(finding))
        self._accepted = {key: each for each in per_device if (key := identity(each)) not in gone}
        self._reported = [
            *self._open,
            *(as_reported(f, devices) for f in self._accepted.values()),
        ]
        self._known = KnownFindings(self._reported, devices)

    def is_new(self, finding: Finding) -> bool:
        """A waived finding counts as new, so that it is reported as soon as its waiver ends."""
        own = self._reported_findings.get(finding.id)
        return bool(finding.waiver or (own and own.waived)) or not self._known.has(finding)

    def update(
        self,
        findings: Sequence[Finding],
        lookup: ObservationLookup,
        unpaired: Collection[ObservationKey] = (),
    ) -> Update:
        """`unpaired` are the sweep's observations that were not compared with its baseline."""
        now = [as_reported(finding, self._devices) for finding in findings]
        known = KnownFindings([*self._reported, *now], self._devices)
        update = Update([self._seen_again(each, known) for each in now], list(self._outdated))

        unseen = self._accepted | {identity(s.finding): s.finding for s in self._open}
        present = KnownFindings(now if unseen else (), self._devices)
        for finding, later_runs in lookup(f for f in unseen.values() if not present.names(f)):
            reported = self._reported_findings.get(finding.id)
            if finding.kind is Kind.DRIFT and observation_keys(finding)[0] in unpaired:
                continue
            if known.is_intermittent(finding):
                if reported and later_runs.was_checked(finding):
                    if reported.quiet + 1 < QUIET_SWEEPS:
                        update.seen.append(replace(reported, quiet=reported.quiet + 1))
                    else:
                        self._forget(finding, update)
            elif later_runs.shows_fixed(finding):
                self._forget(finding, update)
        return update

    def _seen_again(self, reported: ReportedFinding, known: KnownFindings) -> ReportedFinding:
        finding, earlier = reported.finding, self._reported_findings.get(reported.finding.id)
        # Keep the earlier severity if the drop may be chance. After a real drop, the finding is
        # reported again if it gets worse.
        if earlier and not earlier.gone and (finding.undecided or known.is_intermittent(finding)):
            worst = max(finding.severity, earlier.finding.severity, key=lambda each: each.rank)
            finding = replace(finding, severity=worst)
        return replace(
            reported, finding=finding, baseline=self._baseline, waived=bool(finding.waiver)
        )

    def _forget(self, finding: Finding, update: Update) -> None:
        if identity(finding) in self._accepted:
            update.seen.append(ReportedFinding(finding=finding, baseline=self._baseline, gone=True))
        else:
            update.forgotten.append(finding.id)


def _by_device(finding: Finding) -> Iterator[Finding]:
    """Split a finding by device, since it can be fixed on one device and stay on another."""
    own = affected_devices(finding)
    for device in own:
        devices = (device, *finding.devices[len(own) :])
        yield replace(finding, id=stable_id(finding.id, finding.config, device), devices=devices)
