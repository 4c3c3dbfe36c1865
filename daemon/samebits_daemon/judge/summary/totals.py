"""Sums up a sweep by config, for the report's table and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from samebits.records import (
    Check,
    Coverage,
    Device,
    Divergence,
    Finding,
    FindingCount,
    Kind,
    Severity,
    Status,
    Sweep,
)
from samebits_daemon.judge.peers import grouped
from samebits_daemon.judge.summary.agreement import Agreements
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.findings import RACES

_CHECK_AND_CONFIG, _OUTCOME = attrgetter("check", "config"), attrgetter("runs", "error_units")


@dataclass
class _VendorTotals:
    counts: Counter[str] = field(default_factory=Counter)  # by the names of Divergence's fields
    max_error_units: dict[str, float] = field(default_factory=dict)
    nondet_tol: dict[str, float] = field(default_factory=dict)


@dataclass
class _ConfigTotals:
    statuses: Counter[Status] = field(default_factory=Counter)
    unjudged: int = 0
    findings: Counter[tuple[Kind, Severity]] = field(default_factory=Counter)
    vendors: dict[str, _VendorTotals] = field(default_factory=lambda: defaultdict(_VendorTotals))


class SweepTotals:
    def __init__(self, devices: Iterable[Device], reference_device: str) -> None:
        devices = list(devices)
        self._vendors = {device.id: device.vendor for device in devices}
        self._groups = {device.id: device.peer_group for device in devices}
        self._agreements: dict[str, Agreements] = defaultdict(lambda: Agreements(devices))
        self._reference = reference_device
        self._configs: dict[str, _ConfigTotals] = defaultdict(_ConfigTotals)
        self._with_evidence: set[str] = set()

    def add(
        self, case: Case, observations: Sequence[Observed], findings: Sequence[Finding] = ()
    ) -> None:
        """Add the observations of one or more checks. All those of one check must come together."""
        for finding in findings:
            self._configs[finding.config].findings[finding.kind, finding.severity] += 1
        for (check, name), alike in grouped(observations, _CHECK_AND_CONFIG).items():
            theirs = [each for each in findings if (each.check, each.config) == (check, name)]
            self._add_config(case, name, alike, theirs)

    def _add_config(
        self, case: Case, name: str, observations: Sequence[Observed], findings: Sequence[Finding]
    ) -> None:
        config, status = self._configs[name], Status.OK
        config.statuses.update([each.status for each in observations])
        ok = {each.device: each for each in observations if each.status is status}
        self._with_evidence.update(ok)
        vendors = map(self._vendors.__getitem__, ok)
        alike = Counter(zip(vendors, map(_OUTCOME, ok.values()), strict=True))
        has_accuracy = observations[0].check in (Check.FORWARD, Check.BACKWARD)
        compared_with = None if case.random else self._compared_with(ok, findings)
        for (vendor_name, (runs, error_units)), count in alike.items():
            config.unjudged += count * (has_accuracy and error_units is None)
            vendor = config.vendors[vendor_name]
            vendor.counts["runs_compared"] += count * (runs.count > 1)
            vendor.counts["runs_differed"] += count * (not runs.steady)
            if compared_with and runs.steady:
                vendor.counts["devices_compared"] += count
                vendor.counts["devices_differed"] += count * (
                    runs.digests != compared_with.runs.digests
                )
            _update_max(vendor.max_error_units, case.dtype, error_units)
            _update_max(vendor.nondet_tol, case.dtype, runs.nondet_tol)
        if compared_with:  # it is not compared with itself
            config.vendors[self._vendors[compared_with.device]].counts["devices_compared"] -= 1
        if len(ok) > 1:
            self._agreements[name].add(self._results(ok, findings), random=case.random)

    def _compared_with(
        self, ok: Mapping[str, Observed], findings: Sequence[Finding]
    ) -> Observed | None:
        """Return the reference device's observation, or a peer's if that device is a suspect."""
        device = next(
            (f.peers[0] for f in findings if f.peers and self._reference in f.devices), ""
        )
        compared_with = ok.get(device or self._reference)
        return compared_with if compared_with and compared_with.runs.steady else None

    def _results(
        self, ok: Mapping[str, Observed], findings: Sequence[Finding]
    ) -> dict[str, tuple[str, ...]]:
        """Return the digests by device, without the peer groups in which the case races."""
        results = {device: each.runs.digests for device, each in ok.items()}
        suspects = {f.devices[0] for f in findings if f.kind is Kind.SUSPECT_DEVICE}
        racing = {device for device, digests in results.items() if digests[1:]} - suspects
        racing |= {f.devices[0] for f in findings if f.kind in RACES}
        if racy := {self._groups[device] for device in racing}:
            return {d: digests for d, digests in results.items() if self._groups[d] not in racy}
        return results

    def without_evidence(self) -> list[str]:
        return [device for device in self._vendors if device not in self._with_evidence]

    def onto(self, sweep: Sweep) -> Sweep:
        def coverage(*configs: _ConfigTotals) -> Coverage:
            statuses = sum((config.statuses for config in configs), Counter[Status]())
            unjudged = sum(config.unjudged for config in configs)
            counts = {status.value: statuses[status] for status in Status}
            return replace(sweep.coverage, planned=statuses.total(), unjudged=unjudged, **counts)

        summaries = []
        for summary in sweep.configs:
            config = self._configs[summary.name]
            findings = (
                FindingCount(kind=kind, severity=severity, count=count)
                for (kind, severity), count in sorted(config.findings.items())
            )
            divergence = (
                Divergence(
                    vendor=name,
                    max_error_units=dict(sorted(vendor.max_error_units.items())),
                    nondet_tol=dict(sorted(vendor.nondet_tol.items())),
                    **vendor.counts,
                )
                for name, vendor in sorted(config.vendors.items())
            )
            summaries.append(
                replace(
                    summary,
                    coverage=coverage(config),
                    findings=tuple(findings),
                    divergence=tuple(divergence),
                    agreement=self._agreements[summary.name].summary(),
                )
            )
        return replace(sweep, coverage=coverage(*self._configs.values()), configs=tuple(summaries))


def _update_max(largest: dict[str, float], dtype: str, value: float | None) -> None:
    if value is not None:
        largest[dtype] = max(largest.get(dtype, 0.0), value)
