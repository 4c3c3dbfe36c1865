"""What a schedule has reported, and how one more sweep changes that."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from samebits.records import Device, Finding, Kind
from samebits_daemon.judge.novelty import Known, SecondLook, identities, sighted
from samebits_daemon.model.findings import Spot, spots, subjects
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.sightings import Sighting

# A race is taken for mended after so many sweeps in a row ran its case and did not show it. One
# that shows in a fifth of all sweeps hides for that long once in 800 times.
QUIET_SWEEPS = 30

Looks = Callable[[Iterable[Finding]], Iterator[tuple[Finding, SecondLook]]]


@dataclass
class Update:
    seen: list[Sighting] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # findings' ids


class Memory:
    """Asked about one sweep, on `devices`. `accepted` are the findings of its baseline."""

    def __init__(
        self,
        sightings: Iterable[Sighting],
        devices: Mapping[str, Device],
        baseline: str = "",
        accepted: Iterable[Finding] = (),
    ) -> None:
        self._devices, self._baseline = devices, baseline
        self._sightings: dict[str, Sighting] = {}
        self._outdated: list[str] = []
        for each in sightings:
            if (each.gone or each.finding.kind is Kind.DRIFT) and each.baseline != baseline:
                self._outdated += [each.finding.id] if baseline else []
            else:
                self._sightings[each.finding.id] = each
        self._standing = [each for each in self._sightings.values() if not each.gone]
        gone = {identities(each.finding)[0] for each in self._sightings.values() if each.gone}
        apart = (each for finding in accepted for each in _by_device(finding))
        self._accepted = {key: each for each in apart if (key := identities(each)[0]) not in gone}
        self._reported = [*self._standing, *(sighted(f, devices) for f in self._accepted.values())]
        self._known = Known(self._reported, devices)

    def is_new(self, finding: Finding) -> bool:
        """One that is waived counts, since it is news from the moment that its waiver ends."""
        own = self._sightings.get(finding.id)
        return bool(finding.waiver or (own and own.waived)) or not self._known.has(finding)

    def update(
        self, findings: Sequence[Finding], looks: Looks, unpaired: Collection[Spot] = ()
    ) -> Update:
        """`unpaired` are the sweep's observations that were not held against its baseline."""
        now = [sighted(finding, self._devices) for finding in findings]
        known = Known([*self._reported, *now], self._devices)
        update = Update([self._seen_again(each, known) for each in now], list(self._outdated))

        present = {identity for finding in findings for identity in identities(finding)}
        unseen = self._accepted | {identities(s.finding)[0]: s.finding for s in self._standing}
        for finding, look in looks(f for identity, f in unseen.items() if identity not in present):
            sighting = self._sightings.get(finding.id)
            if finding.kind is Kind.DRIFT and spots(finding)[0] in unpaired:
                continue
            if known.is_chancy(finding):
                if sighting and look.looked(finding):
                    if sighting.quiet + 1 < QUIET_SWEEPS:
                        update.seen.append(replace(sighting, quiet=sighting.quiet + 1))
                    else:
                        self._forget(finding, update)
            elif look.clears(finding):
                self._forget(finding, update)
        return update

    def _seen_again(self, sighting: Sighting, known: Known) -> Sighting:
        finding, earlier = sighting.finding, self._sightings.get(sighting.finding.id)
        # What has really become less severe is news if it gets worse again.
        if earlier and not earlier.gone and (finding.undecided or known.is_chancy(finding)):
            worst = max(finding.severity, earlier.finding.severity, key=lambda each: each.rank)
            finding = replace(finding, severity=worst)
        return replace(
            sighting, finding=finding, baseline=self._baseline, waived=bool(finding.waiver)
        )

    def _forget(self, finding: Finding, update: Update) -> None:
        if identities(finding)[0] in self._accepted:
            update.seen.append(Sighting(finding=finding, baseline=self._baseline, gone=True))
        else:
            update.forgotten.append(finding.id)


def _by_device(finding: Finding) -> Iterator[Finding]:
    """A baseline's finding can go from one device and stay on another."""
    own = subjects(finding)
    for device in own:
        devices = (device, *finding.devices[len(own) :])
        yield replace(finding, id=stable_id(finding.id, finding.config, device), devices=devices)
