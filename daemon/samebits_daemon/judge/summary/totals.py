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
from samebits_daemon.judge.cohorts import Cohorts
from samebits_daemon.judge.peers import grouped
from samebits_daemon.judge.summary.agreement import Agreements
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.findings import RACES

_CHECK_AND_CONFIG = attrgetter("check", "config")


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
        self._places = {device.id: place for place, device in enumerate(devices)}
        self._each_alone = Cohorts([], list(self._places), Counter(self._places.keys()))
        self._without_evidence = list(self._places.values())

    def add(
        self,
        case: Case,
        observations: Iterable[Observed],
        findings: Sequence[Finding] = (),
        cohorts: Cohorts | None = None,
    ) -> None:
        """Add the observations of one or more checks. All those of one check must come together.

        With `cohorts`, each observation counts for all devices of its cohort.
        """
        for finding in findings:
            self._configs[finding.config].findings[finding.kind, finding.severity] += 1
        for (check, name), alike in grouped(observations, _CHECK_AND_CONFIG).items():
            theirs = [each for each in findings if (each.check, each.config) == (check, name)]
            self._add_config(case, name, alike, theirs, cohorts or self._each_alone)

    def _add_config(
        self,
        case: Case,
        name: str,
        observations: Sequence[Observed],
        findings: Sequence[Finding],
        cohorts: Cohorts,
    ) -> None:
        config, status, sizes = self._configs[name], Status.OK, cohorts.sizes
        ok: dict[str, Observed] = {}
        alike: dict[tuple[str, Runs, float | None], int] = defaultdict(int)
        for each in observations:
            config.statuses[each.status] += sizes[each.device]
            if each.status is status:
                ok[each.device] = each
                alike[self._vendors[each.device], each.runs, each.error_units] += sizes[each.device]
        self._without_evidence = [
            place for place in self._without_evidence if cohorts.firsts[place] not in ok
        ]
        has_accuracy = observations[0].check in (Check.FORWARD, Check.BACKWARD)
        compared_with = (
            None if case.only_among_peers else self._compared_with(ok, findings, cohorts)
        )
        for (vendor_name, runs, error_units), count in alike.items():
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
        if sum(alike.values()) > 1:
            results = self._results(ok, findings, cohorts)
            everyone = zip(self._places, cohorts.firsts, strict=True)
            results = {device: results[first] for device, first in everyone if first in results}
            self._agreements[name].add(results, random=case.only_among_peers)

    def _compared_with(
        self, ok: Mapping[str, Observed], findings: Sequence[Finding], cohorts: Cohorts
    ) -> Observed | None:
        """Return the reference device's observation, or a peer's if that device is a suspect."""
        device = next(
            (f.peers[0] for f in findings if f.peers and self._reference in f.devices), ""
        )
        place = self._places.get(device or self._reference)
        compared_with = None if place is None else ok.get(cohorts.firsts[place])
        return compared_with if compared_with and compared_with.runs.steady else None

    def _results(
        self, ok: Mapping[str, Observed], findings: Sequence[Finding], cohorts: Cohorts
    ) -> dict[str, tuple[str, ...]]:
        """Return the digests by device, without the peer groups in which the case races."""
        results = {device: each.runs.digests for device, each in ok.items()}
        suspects = {f.devices[0] for f in findings if f.kind is Kind.SUSPECT_DEVICE}
        blamed = Counter(cohorts.firsts[self._places[device]] for device in suspects)
        racing = {
            d for d, digests in results.items() if digests[1:] and blamed[d] < cohorts.sizes[d]
        }
        racing |= {f.devices[0] for f in findings if f.kind in RACES}
        if racy := {self._groups[device] for device in racing}:
            return {d: digests for d, digests in results.items() if self._groups[d] not in racy}
        return results

    def without_evidence(self) -> list[str]:
        return [self._each_alone.firsts[place] for place in self._without_evidence]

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
