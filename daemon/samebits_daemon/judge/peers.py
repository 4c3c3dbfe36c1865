"""Sorts the observations of peers into camps, and finds the camp that speaks for them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from samebits.records import Check, FlagValue
from samebits_daemon.judge.docket import Docket, History
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags import Flags

Key = TypeVar("Key", bound=Hashable)
Camp = list[Observed]


def grouped(observations: Iterable[Observed], key: Callable[[Observed], Key]) -> dict[Key, Camp]:
    groups = defaultdict(list)
    for observed in observations:
        groups[key(observed)].append(observed)
    return groups


def camps(peers: Iterable[Observed]) -> list[Camp]:
    """Those whose first results agree, the largest first."""
    return sorted(grouped(peers, lambda each: each.runs.digests[0]).values(), key=len, reverse=True)


def untuning(docket: Docket, observed: Observed) -> dict[str, FlagValue]:
    """The flags that stop its kernels from being chosen by timing. Empty if none can have been."""
    flags = docket.setting.read_back.get((observed.device, observed.config), {})
    families = docket.case.traits.families if docket.case.traits else ()
    off: dict[str, FlagValue] = {}
    if flags.get("compile"):
        off["max_autotune"] = False  # `deterministic` stops the rest of Inductor's timing
    if "conv" in families and flags.get("cudnn_benchmark"):
        off["cudnn_benchmark"] = False
    amd = docket.setting.devices[observed.device].vendor == "amd"
    if "conv" in families and amd and flags.get("cudnn", True):
        # Even in immediate mode MIOpen reads what earlier searches left in its node's database.
        off["cudnn"] = False
    if "matmul" in families and flags.get("tunableop"):
        off["tunableop"] = False
    return off


@dataclass(frozen=True)
class Panel:
    """The ok observations of two or more peers under one config."""

    docket: Docket
    peers: Sequence[Observed]

    @property
    def config(self) -> str:
        return self.peers[0].config

    @property
    def flags(self) -> Flags:
        return self.docket.setting.configs[self.config]

    @property
    def group(self) -> str:
        return self.docket.setting.devices[self.peers[0].device].peer_group

    @cached_property
    def camps(self) -> list[Camp]:
        """Of the steady ones."""
        return camps(each for each in self.peers if each.runs.steady)

    @cached_property
    def unsteady(self) -> list[Observed]:
        return [each for each in self.peers if not each.runs.steady]

    @property
    def unanimous(self) -> bool:
        return len(self.camps) == 1 and not self.unsteady

    @cached_property
    def untuning(self) -> dict[str, FlagValue]:
        return {k: v for each in self.peers for k, v in untuning(self.docket, each).items()}

    @cached_property
    def racy(self) -> bool:
        """Whether two are unsteady, or one moves between the answers that others keep."""
        if len(self.unsteady) != 1:
            return bool(self.unsteady)
        return (
            sum(camp[0].runs.digests[0] in self.unsteady[0].runs.digests for camp in self.camps) > 1
        )

    def majority(self) -> Camp | None:
        """More than half of the steady ones, or the only ones of them that agree."""
        votes = [len(self.docket.setting.hardware(o.device for o in camp)) for camp in self.camps]
        most = max(votes, default=0)
        if 2 * most > sum(votes) or sum(count > 1 for count in votes) == 1:
            return self.camps[votes.index(most)]
        return None

    def settled_by_history(self) -> Camp | None:
        """The camp whose bits more devices have given than any other's, now and earlier."""
        voters = {camp[0].runs.digests[0]: {each.device for each in camp} for camp in self.camps}
        for earlier in self.docket.precedents(History(races=False)) or ():
            alike = (earlier.peer_group, earlier.flags) == (self.group, self.flags)
            if alike and earlier.check is self.docket.check and earlier.digest in voters:
                voters[earlier.digest].add(earlier.device)
        for accusation in self.docket.accusations:
            grounds, finding = accusation.grounds, accusation.suspect.finding
            if (grounds.peer_group, finding.config) == (self.group, self.config):
                voters.get(grounds.expected, set()).update(finding.peers)
        votes = [len(self.docket.setting.hardware(each)) for each in voters.values()]
        return self.camps[votes.index(max(votes))] if votes.count(max(votes)) == 1 else None

    def raced_on_a_peer_of(self, device: str) -> str:
        """Where the case has been seen to race, under flags that would let it race here, or ""."""
        docket, setting = self.docket, self.docket.setting
        for each in docket.ok:
            peer = each.device != device and setting.devices[each.device].peer_group == self.group
            if peer and not each.runs.steady and self._as_free_as(setting.configs[each.config]):
                return f"on {each.device} under {each.config}"
        for earlier in docket.precedents(History(races=True)) or ():
            peer = earlier.device != device and earlier.peer_group == self.group
            # Every check begins with a forward pass.
            runs_it = earlier.check in (docket.check, Check.FORWARD)
            if peer and runs_it and self._as_free_as(earlier.flags):
                return f"on {earlier.device} in an earlier sweep"
        return ""

    def _as_free_as(self, other: Flags) -> bool:
        return _restraints(self.flags) <= _restraints(other)


def _restraints(flags: Flags) -> set[str]:
    """What keeps a race from showing. One that `default` allows excuses nothing under these."""
    held = {
        "deterministic": flags.get("deterministic") and not flags.get("warn_only"),
        "one thread": flags.get("threads") == 1,
        "eager": not flags.get("compile"),
    }
    return {name for name, holds in held.items() if holds}


def panels(docket: Docket) -> Iterator[Panel]:
    if len(devices := docket.setting.devices) < 2:
        return

    def comparable(each: Observed) -> Hashable:
        # A digest covers the forms that ran, so it differs where one of them could not.
        forms = tuple(variant.name for variant in each.runs.variants)
        return each.config, devices[each.device].peer_group, forms

    with_peers = (o for o in docket.ok if o.runs.digests and devices[o.device].peer_group)
    for peers in grouped(with_peers, comparable).values():
        if len(docket.setting.hardware(each.device for each in peers)) > 1:
            yield Panel(docket, peers)
