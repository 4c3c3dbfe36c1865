"""Matches each device and config of a sweep with one of an earlier sweep."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from samebits.records import Device, Finding, Kind, Sweep
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.findings import affected_devices
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.suspects import EarlierResult


@dataclass(frozen=True, kw_only=True)
class ComparedSweep:
    """One of two sweeps that are compared."""

    sweep: Sweep
    devices: Mapping[str, Device]  # by id
    findings: Sequence[Finding] = ()  # without drift, which refers to a third sweep
    read_back: Mapping[tuple[str, str], Flags] = field(default_factory=dict)  # by device, config
    sources: Mapping[str, str] = field(default_factory=dict)  # digests, by suite

    @cached_property
    def configs(self) -> dict[str, Flags]:
        return {config.name: config.flags for config in self.sweep.configs}


class SweepMatching:
    """`devices` and `configs` map the later sweep's names to the earlier sweep's."""

    def __init__(self, before: ComparedSweep, after: ComparedSweep) -> None:
        self.before, self.after = before, after
        self.devices = _devices(before.devices, after.devices)
        self.configs = _configs(before.configs, after.configs)

    def raced_before(self, now: Observed, earlier_results: Iterable[EarlierResult]) -> bool:
        """Whether a third sweep saw this check race, on a peer of either of the two devices."""
        devices = (self.after.devices[now.device], self.before.devices[self.devices[now.device]])
        return any(
            (each.check, each.flags) == (now.check, self.after.configs[now.config])
            and each.peer_group in (device.peer_group for device in devices)
            for each in earlier_results
        )

    def earlier_findings(self) -> Iterator[Finding]:
        """Yield the earlier sweep's findings, with the later sweep's device and config names."""
        successors = defaultdict(list)
        for later, earlier in self.devices.items():
            successors[earlier].append(later)
        renamed = {earlier: later for later, earlier in self.configs.items()}
        renamed |= {name: name for name in self.after.configs}
        for finding in self.before.findings:
            own = affected_devices(finding)
            if finding.kind is Kind.SUSPECT_DEVICE:  # it applies to that one device only
                devices = list(own)
            else:
                devices = [successor for device in own for successor in successors[device]]
            if devices and finding.config in renamed:
                yield replace(
                    finding,
                    devices=(*devices, *finding.devices[len(own) :]),
                    config=renamed[finding.config],
                    other_config=renamed.get(finding.other_config, finding.other_config),
                )


def _configs(before: Mapping[str, Flags], after: Mapping[str, Flags]) -> dict[str, str]:
    """Match by name, or else by flags: `deterministic=true` matches `deterministic`."""
    matched = {}
    for name, flags in after.items():
        alike = [name] if name in before else [n for n, theirs in before.items() if theirs == flags]
        if alike:
            matched[name] = alike[0]
    return matched


def _hardware(device: Device) -> Hashable:
    """Return a key that is equal among devices that would be peers under the same software."""
    processor = device.libraries.get("processor")
    made = (device.vendor, device.model, processor, device.compute_units, device.partition)
    return (*made, device.interpreter)


def _devices(before: Mapping[str, Device], after: Mapping[str, Device]) -> dict[str, str]:
    """Match by id. A new device matches a removed one of the same hardware, or else a peer."""
    matched = {name: name for name in after if name in before}
    left: dict[Hashable, list[Device]] = defaultdict(list)
    peers: dict[str, str] = {}
    for device in before.values():
        peers.setdefault(device.peer_group, device.id)
        if device.id not in after:
            left[_hardware(device)].append(device)
    new = [device for device in after.values() if device.id not in before]
    # Devices with an earlier peer choose first, so that they get a match with the same software.
    for device in sorted(new, key=lambda each: each.peer_group not in peers):
        if alike := left[_hardware(device)]:
            closest = max(
                alike,
                key=lambda old: (old.peer_group == device.peer_group, old.node == device.node),
            )
            alike.remove(closest)
            matched[device.id] = closest.id
        elif device.peer_group and device.peer_group in peers:
            matched[device.id] = peers[device.peer_group]
    return matched
