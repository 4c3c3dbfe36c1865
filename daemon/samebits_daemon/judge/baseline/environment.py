"""Lists what differs between two sweeps besides results: software, hardware and flags."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from samebits.records import Change, Device
from samebits_daemon.judge.baseline.matching import SweepMatching
from samebits_daemon.model.flags.values import Flags, spell, spell_flags

_Differing = tuple[str, str, str]  # a name, and its value before and after

_OF_A_DEVICE = ("torch", "driver", "model", "architecture", "compute_units", "partition", "node")
_OF_A_REQUEST = ("rounding_limit", "rounding_limit_16bit", "repeats", "processes")
_DIGITS = 12  # how much of a source's digest is shown


class Environment:
    def __init__(self, matching: SweepMatching) -> None:
        self._matching = matching
        before, after = matching.before, matching.after
        self._of_suites = {
            suite: (source_of(suite), before.sources[suite][:_DIGITS], digest[:_DIGITS])
            for suite, digest in after.sources.items()
            if before.sources.get(suite, digest) != digest
        }
        self._of_configs = {
            name: (f"config {name}", _spelt(before.configs[old]), _spelt(after.configs[name]))
            for name, old in matching.configs.items()
            if before.configs[old] != after.configs[name]
        }
        self._of_devices = {
            device: list(_of_device(before.devices[old], after.devices[device]))
            for device, old in matching.devices.items()
        }
        self._of_flags = {device: self._read_back(device) for device in matching.devices}

    def _read_back(self, device: str) -> dict[str, list[_Differing]]:
        """Return the changed flags of each config whose runner started in both sweeps."""
        pairs = self._matching
        found = {}
        for config, old in pairs.configs.items():
            then = pairs.before.read_back.get((pairs.devices[device], old))
            now = pairs.after.read_back.get((device, config))
            if then and now:
                found[config] = [(f"flag {name}", a, b) for name, a, b in _between(then, now)]
        return found

    def changes(self) -> tuple[Change, ...]:
        """Return each change once, with every device that it affects."""
        devices: dict[_Differing, list[str]] = defaultdict(list)
        for device, own in self._of_devices.items():
            for each in (*own, *_over_configs(self._of_flags[device])):
                devices[each].append(device)
        sides = (self._matching.before, self._matching.after)
        asked = ({n: f"{getattr(s.sweep.request, n):g}" for n in _OF_A_REQUEST} for s in sides)
        every = (*self._of_suites.values(), *self._of_configs.values(), *devices, *_between(*asked))
        return tuple(
            Change(name=name, before=then, after=now, devices=tuple(devices[name, then, now]))
            for name, then, now in every
        )

    def around(self, suite: str, config: str, device: str) -> list[str]:
        """The names of the changes that could have moved this result."""
        changes = [self._of_suites.get(suite), self._of_configs.get(config)]
        changes += [*self._of_devices[device], *self._of_flags[device].get(config, ())]
        return [change[0] for change in changes if change]


def _spelt(flags: Flags) -> str:
    return spell_flags(dict(sorted(flags.items())))


def _between(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[_Differing]:
    def text(value: object) -> str:
        return spell(value) if isinstance(value, bool) else str(value)

    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            yield name, text(before.get(name, "")), text(after.get(name, ""))


def _of_device(before: Device, after: Device) -> Iterator[_Differing]:
    def described(device: Device) -> dict[str, object]:
        own = {name: getattr(device, name) for name in _OF_A_DEVICE}
        # An empty variable is not the same as none.
        variables = {name: value or '""' for name, value in device.environment.items()}
        return own | {"features": ",".join(device.features)} | device.libraries | variables

    found = list(_between(described(before), described(after)))
    if before.id != after.id:
        found = [("device", before.id, after.id), *(each for each in found if each[0] != "node")]
    yield from found
    if before.peer_group != after.peer_group and {each[0] for each in found} <= {"device", "node"}:
        yield "build of torch", before.peer_group, after.peer_group


def _over_configs(by_config: Mapping[str, list[_Differing]]) -> Iterator[_Differing]:
    """Name a change once if it happened under every config, and otherwise once for each."""
    configs: dict[_Differing, list[str]] = defaultdict(list)
    for config, changes in by_config.items():
        for each in changes:
            configs[each].append(config)
    for (name, then, now), under in configs.items():
        if len(under) == len(by_config):
            yield name, then, now
        else:
            yield from ((f"{name} under {config}", then, now) for config in under)


def source_of(suite: str) -> str:
    """Return the name under which an edit of the suite is listed."""
    return f"source of {suite}"
