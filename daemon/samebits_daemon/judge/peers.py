"""Groups the observations of peers by result, and finds the majority."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from samebits.records import Check, Device, FlagValue
from samebits_daemon.judge.evidence import CheckEvidence, History
from samebits_daemon.model.cases import Case, Reduction
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags.values import Flags

Key = TypeVar("Key", bound=Hashable)
AgreeingGroup = list[Observed]


def grouped(
    observations: Iterable[Observed], key: Callable[[Observed], Key]
) -> dict[Key, AgreeingGroup]:
    groups = defaultdict(list)
    for observed in observations:
        groups[key(observed)].append(observed)
    return groups


def agreeing_groups(peers: Iterable[Observed]) -> list[AgreeingGroup]:
    """Group the peers by their first result, the largest group first."""
    return sorted(grouped(peers, lambda each: each.runs.digests[0]).values(), key=len, reverse=True)


def autotuning_off(evidence: CheckEvidence, observed: Observed) -> dict[str, FlagValue]:
    """Return the flags that turn autotuning off. Empty if no kernel can have been autotuned."""
    flags = evidence.context.read_back.get((observed.device, observed.config), {})
    return against_autotuning(evidence.case, flags, evidence.context.devices[observed.device])


def against_autotuning(case: Case, flags: Flags, device: Device) -> dict[str, FlagValue]:
    """The same, for a case that ran on this device with these flags read back."""
    if case.reduction is Reduction.ERROR_COUNT:  # every kernel must give its exact answer
        return {}
    families = case.traits.families if case.traits else ()
    off: dict[str, FlagValue] = {}
    if flags.get("compile"):
        off["max_autotune"] = False  # `deterministic` stops the rest of Inductor's timing
    if "conv" in families and flags.get("cudnn_benchmark"):
        off["cudnn_benchmark"] = False
    if "conv" in families and device.vendor == "amd" and flags.get("cudnn", True):
        # Even in immediate mode MIOpen reads what earlier searches left in its node's database.
        off["cudnn"] = False
    if "matmul" in families and flags.get("tunableop"):
        off["tunableop"] = False
    return off


@dataclass(frozen=True)
class PeerComparison:
    """The ok observations of two or more peers under one config."""

    evidence: CheckEvidence
    peers: Sequence[Observed]

    @property
    def config(self) -> str:
        return self.peers[0].config

    @property
    def flags(self) -> Flags:
        return self.evidence.context.configs[self.config]

    @property
    def group(self) -> str:
        return self.evidence.context.devices[self.peers[0].device].peer_group

    @cached_property
    def agreeing_groups(self) -> list[AgreeingGroup]:
        """The steady peers, grouped by result."""
        return agreeing_groups(each for each in self.peers if each.runs.steady)

    @cached_property
    def unsteady(self) -> list[Observed]:
        return [each for each in self.peers if not each.runs.steady]

    @property
    def unanimous(self) -> bool:
        return len(self.agreeing_groups) == 1 and not self.unsteady

    @cached_property
    def autotuning_off(self) -> dict[str, FlagValue]:
        return {k: v for each in self.peers for k, v in autotuning_off(self.evidence, each).items()}

    @cached_property
    def racy(self) -> bool:
        """Whether two peers are unsteady, or one alternates between results that others give."""
        if len(self.unsteady) != 1:
            return bool(self.unsteady)
        seen = self.unsteady[0].runs.digests
        return sum(group[0].runs.digests[0] in seen for group in self.agreeing_groups) > 1

    def majority(self) -> AgreeingGroup | None:
        """Return the group with over half of the steady peers, or the only group of two or more."""
        votes = [
            len(self.evidence.context.hardware(o.device for o in group))
            for group in self.agreeing_groups
        ]
        most = max(votes, default=0)
        if 2 * most > sum(votes) or sum(count > 1 for count in votes) == 1:
            return self.agreeing_groups[votes.index(most)]
        return None

    def majority_with_history(self) -> AgreeingGroup | None:
        """Return the group whose result the most devices gave, counting earlier sweeps too."""
        devices_by_digest = {
            group[0].runs.digests[0]: {each.device for each in group}
            for group in self.agreeing_groups
        }
        for earlier in self.evidence.earlier_results(History(races=False)) or ():
            alike = (earlier.peer_group, earlier.flags) == (self.group, self.flags)
            if (
                alike
                and earlier.check is self.evidence.check
                and earlier.digest in devices_by_digest
            ):
                devices_by_digest[earlier.digest].add(earlier.device)
        for suspect_record in self.evidence.suspect_records:
            grounds, finding = suspect_record.grounds, suspect_record.suspect.finding
            if (grounds.peer_group, finding.config) == (self.group, self.config):
                devices_by_digest.get(grounds.expected, set()).update(finding.peers)
        votes = [len(self.evidence.context.hardware(each)) for each in devices_by_digest.values()]
        return (
            self.agreeing_groups[votes.index(max(votes))] if votes.count(max(votes)) == 1 else None
        )

    def raced_on_a_peer_of(self, device: str) -> str:
        """Say where the case raced on a peer, under flags that allow that race here too.

        Returns an empty string if there is no such place.
        """
        evidence, context = self.evidence, self.evidence.context
        for each in evidence.ok:
            peer = each.device != device and context.devices[each.device].peer_group == self.group
            if (
                peer
                and not each.runs.steady
                and self._allows_races_of(context.configs[each.config])
            ):
                return f"on {each.device} under {each.config}"
        for earlier in evidence.earlier_results(History(races=True)) or ():
            peer = earlier.device != device and earlier.peer_group == self.group
            # Every check begins with a forward pass.
            runs_it = earlier.check in (evidence.check, Check.FORWARD)
            if peer and runs_it and self._allows_races_of(earlier.flags):
                return f"on {earlier.device} in an earlier sweep"
        return ""

    def _allows_races_of(self, other: Flags) -> bool:
        return _race_preventers(self.flags) <= _race_preventers(other)


def _race_preventers(flags: Flags) -> set[str]:
    """Return the settings that prevent races. A race seen without them says nothing with them."""
    held = {
        "deterministic": flags.get("deterministic") and not flags.get("warn_only"),
        "one thread": flags.get("threads") == 1,
        "eager": not flags.get("compile"),
    }
    return {name for name, holds in held.items() if holds}


def peer_comparisons(evidence: CheckEvidence) -> Iterator[PeerComparison]:
    if len(devices := evidence.context.devices) < 2:
        return

    def comparable(each: Observed) -> Hashable:
        # A digest covers the variants that ran, so it differs where one of them could not run.
        forms = tuple(variant.name for variant in each.runs.variants)
        return each.config, devices[each.device].peer_group, forms

    with_peers = (o for o in evidence.ok if o.runs.digests and devices[o.device].peer_group)
    for peers in grouped(with_peers, comparable).values():
        if len(evidence.context.hardware(each.device for each in peers)) > 1:
            yield PeerComparison(evidence, peers)
