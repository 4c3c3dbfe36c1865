"""Decides whether a finding was reported already, and whether an earlier one is fixed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from samebits.records import Check, Device, Finding, Kind, Severity, Status
from samebits_daemon.model.checks import PAIRED
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.findings import RACES, affected_devices, case_key
from samebits_daemon.model.reported_findings import ReportedFinding

# One racy backward kernel may show under any of these checks, so they count as one.
_AS_BACKWARD = {Check.GRADCHECK: Check.BACKWARD, Check.GRADGRADCHECK: Check.BACKWARD}
# checks that run it too
_ALSO_IN = {Check.FORWARD: (Check.BACKWARD, *PAIRED), Check.BACKWARD: PAIRED}


def subject(finding: Finding) -> Hashable:
    """What a finding says, and of what. With a device, it identifies the finding there."""
    form = finding.variant if finding.kind is Kind.VARIANT_MISMATCH else ""
    return finding.kind, case_key(finding), finding.check, finding.config, form


def identity(finding: Finding) -> tuple[Hashable, str]:
    """Return the key for its first device. Like the finding's id, it covers no other."""
    return subject(finding), finding.devices[0]


def as_reported(finding: Finding, devices: Mapping[str, Device]) -> ReportedFinding:
    first = devices.get(finding.devices[0])
    return ReportedFinding(finding=finding, vendor=first.vendor if first else "")


class KnownFindings:
    """The findings reported so far, for matching with those of a sweep on `devices`."""

    def __init__(
        self, reported_findings: Iterable[ReportedFinding], devices: Mapping[str, Device]
    ) -> None:
        self._devices = devices
        # The worst severity's rank: by subject and device, or by a race's key and no device.
        self._ranks: dict[Hashable, dict[str, int]] = defaultdict(dict)
        self._racy: set[Hashable] = set()
        for reported in reported_findings:
            finding, vendor = reported.finding, reported.vendor
            self._note(subject(finding), affected_devices(finding), finding.severity.rank)
            if finding.kind in RACES:
                for check in {_pass(finding), *_ALSO_IN.get(_pass(finding), ())}:
                    self._note(_race(finding, check, vendor), [""], finding.severity.rank)
                    self._racy.add((case_key(finding), check, finding.config, vendor))

    def _note(self, key: Hashable, devices: Sequence[str], rank: int) -> None:
        ranks = self._ranks[key]
        ranks.update((device, rank) for device in devices if ranks.get(device, -1) < rank)

    def _vendors(self, finding: Finding) -> list[str]:
        known = filter(None, map(self._devices.get, finding.devices))
        return list(dict.fromkeys(each.vendor for each in known))

    def _rank(self, finding: Finding) -> int:
        keys = [identity(finding)]
        if finding.kind in RACES:
            races = (_race(finding, _pass(finding), each) for each in self._vendors(finding)[:1])
            keys += [(race, "") for race in races]
        return max(self._ranks.get(key, {}).get(device, -1) for key, device in keys)

    def names(self, finding: Finding) -> bool:
        """Whether the same was reported of its first device."""
        key, device = identity(finding)
        return device in self._ranks.get(key, ())

    def mentions(self, finding: Finding) -> bool:
        """Whether it was reported before, at any severity."""
        return self._rank(finding) >= 0

    def has(self, finding: Finding) -> bool:
        """Whether it was reported at this severity or above, or a known race explains it."""
        if self._rank(finding) >= finding.severity.rank:
            return True
        # A race that does not show in one sweep's repeats looks like a mismatch instead.
        lesser = finding.kind not in RACES and finding.severity is not Severity.ERROR
        return lesser and self._races(finding)

    def is_intermittent(self, finding: Finding) -> bool:
        """Whether it can come and go while nothing changes."""
        if finding.kind is Kind.SUSPECT_DEVICE:
            return False
        if finding.kind in RACES or finding.autotuned:
            return True
        return self._races(finding)

    def _races(self, finding: Finding) -> bool:
        return any(
            (case_key(finding), _pass(finding), config, vendor) in self._racy
            for vendor in self._vendors(finding)
            for config in (finding.config, finding.other_config)
        )


def _pass(finding: Finding) -> Check:
    return _AS_BACKWARD.get(finding.check, finding.check)


def _race(finding: Finding, check: Check, vendor: str) -> Hashable:
    """Return a race's key. It leaves out device, sample and dtype, which vary by chance."""
    return finding.suite, finding.workload, check, finding.config, vendor


class LaterObservations:
    """A later sweep's observations of one case, used to tell if an earlier finding is fixed."""

    def __init__(self, observations: Sequence[Observed], devices: Mapping[str, Device]) -> None:
        self._devices = devices
        self._ok = {(o.check, o.config, o.device): o for o in observations if o.status is Status.OK}

    def was_checked(self, finding: Finding) -> bool:
        return all(
            (finding.check, finding.config, each) in self._ok for each in affected_devices(finding)
        )

    def shows_fixed(self, finding: Finding) -> bool:
        """Whether the observations show that it is fixed. Its mere absence is not enough."""
        return self.was_checked(finding) and all(
            self._contradicts(self._ok[finding.check, finding.config, device], finding)
            for device in affected_devices(finding)
        )

    def _contradicts(self, observed: Observed, finding: Finding) -> bool:
        runs = observed.runs

        def agrees(config: str, device: str) -> bool:
            other = self._ok.get((finding.check, config, device))
            return other is not None and runs.steady and other.runs.digests == runs.digests

        match finding.kind:
            case Kind.NONDETERMINISTIC:
                return runs.steady and runs.count >= finding.runs
            case Kind.NOT_REENTRANT:
                return runs.count >= finding.runs
            case Kind.GRADCHECK_FAILED:
                return runs.disagreement is None
            case Kind.INACCURATE:
                return observed.error_units is not None
            case Kind.VARIANT_MISMATCH:
                same = (each.name for each in runs.variants if each.results == (each.plain,))
                return finding.variant in same
            case Kind.CONFIG_MISMATCH:
                return agrees(finding.other_config, observed.device)
            case Kind.DEVICE_MISMATCH:
                return agrees(finding.config, finding.devices[-1])
            case Kind.SUSPECT_DEVICE:
                group = self._devices[observed.device].peer_group
                return any(
                    agrees(finding.config, peer.id)
                    for peer in self._devices.values()
                    if peer.peer_group == group and peer.id not in finding.devices
                )
            case Kind.INVALID_RESULT | Kind.SIDE_EFFECT:  # every trial run looks for them
                return True
            case Kind.DRIFT:  # the caller checks that it was compared with the baseline
                return runs.steady
