"""Chooses a sweep's devices and configs from what the fleet has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device, SweepRequest
from samebits_daemon.dispatch.fleet import Inventory, Unreached
from samebits_daemon.model.configs import Config, parse_config
from samebits_daemon.model.flags import FLAGS
from samebits_daemon.model.names import listed

_VENDORS = {"cpu": "cpu", "nvidia": "cuda", "amd": "cuda", "intel": "xpu"}


@dataclass(frozen=True)
class Selection:
    devices: tuple[Device, ...]  # the reference device first
    cpus: tuple[Device, ...]  # selected or not; the first freezes inputs and makes references
    problems: tuple[str, ...]


def select(inventory: Inventory, request: SweepRequest, last_reference: str) -> Selection:
    globs = request.devices or ("*",)
    unreached = [u for u in inventory.unreached if any(_might_match(g, u) for g in globs)]
    devices = [device for device in inventory.devices if any(_matches(g, device) for g in globs)]
    if not inventory.devices or (unreached and not devices):
        reasons = " ".join(each.reason for each in unreached or inventory.unreached)
        raise UnavailableError(f"no device can be swept. {reasons}".strip())
    for glob in globs:
        if not any(_matches(glob, device) for device in devices) and not any(
            _might_match(glob, each) for each in unreached
        ):
            raise _no_match("device", glob, inventory.devices)

    def preferred(candidates: Iterable[Device]) -> list[Device]:
        return sorted(
            candidates, key=lambda each: (each.vendor != "cpu", each.id != last_reference)
        )

    wanted = request.reference_device or "*"
    if not (matching := preferred(device for device in devices if _matches(wanted, device))):
        raise _no_match("reference device", wanted, devices)
    reference = matching[0]
    cpus = preferred(device for device in inventory.devices if device.vendor == "cpu")
    return Selection(
        devices=tuple(sorted(devices, key=lambda each: (each is not reference, each.id))),
        cpus=tuple(sorted(cpus, key=lambda each: each is not reference)),
        problems=tuple(each.reason for each in unreached),
    )


def default_configs(devices: Sequence[Device]) -> tuple[Config, ...]:
    names = ["default", "deterministic"]
    if any(device.vendor != "cpu" for device in devices):
        names += ["tf32", "no_tf32"]
    return tuple(parse_config(name) for name in names)


def idle_flags(configs: Sequence[Config], devices: Sequence[Device]) -> Iterator[str]:
    for name in dict.fromkeys(name for config in configs for name in config.flags):
        if idle := [device.id for device in devices if not FLAGS[name].applies_to(device)]:
            yield f"The flag {name} does not apply to {listed(idle)}, and changes nothing there."


def _any_name(glob: str, names: Iterable[str]) -> bool:
    return any(glob == name or fnmatchcase(name.lower(), glob.lower()) for name in names)


def _matches(glob: str, device: Device) -> bool:
    kind = device.torch_device.partition(":")[0]
    names = (device.id, device.node, device.vendor, device.model, device.torch_device, kind)
    return _any_name(glob, names)


def _might_match(glob: str, unreached: Unreached) -> bool:
    """Only its node and perhaps its vendor are known."""
    names = [unreached.node]
    for vendor in [unreached.vendor] if unreached.vendor else _VENDORS:
        kind = _VENDORS.get(vendor, vendor)
        names += [vendor, f"{vendor}:{unreached.node}", kind, f"{kind}:0"]
    return _any_name(glob, names)


def _no_match(what: str, glob: str, devices: Iterable[Device]) -> InvalidRequestError:
    ids = listed([device.id for device in devices], most=8)
    return InvalidRequestError(f"no {what} matches {glob!r}: the devices are {ids}")
