"""Chooses a sweep's devices and configs from what the fleet has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device, SweepRequest
from samebits_daemon.dispatch.fleet import Inventory, Unreached
from samebits_daemon.model.busy_cards import in_use
from samebits_daemon.model.configs import Config, parse_config
from samebits_daemon.model.flags.values import FLAGS
from samebits_daemon.model.names import listed, nearest

_VENDORS = {"cpu": "cpu", "nvidia": "cuda", "amd": "cuda", "intel": "xpu"}


@dataclass(frozen=True)
class Selection:
    devices: tuple[Device, ...]  # the reference device first
    # all CPUs, even unselected; the first has samebits' own torch and freezes the inputs
    cpus: tuple[Device, ...]
    problems: tuple[str, ...]


def select(inventory: Inventory, request: SweepRequest, last_reference: str) -> Selection:
    globs = request.devices or ("*",)
    unreached = [u for u in inventory.unreached if any(might_match(g, u) for g in globs)]
    devices = selected(inventory.devices, globs)
    if not inventory.devices or (unreached and not devices):
        reasons = " ".join(each.reason for each in unreached or inventory.unreached)
        raise UnavailableError(f"no device can be swept. {reasons}".strip())
    for glob in globs:
        if not any(matches(glob, device) for device in devices) and not any(
            might_match(glob, each) for each in unreached
        ):
            raise no_match("device", glob, inventory.devices)
    busy = [] if request.share_gpus else [device for device in devices if device.used_by]
    problems = [*(each.reason for each in unreached), *map(_left_alone, busy)]
    if not (devices := [device for device in devices if device not in busy]):
        raise UnavailableError(f"no device can be swept. {' '.join(problems)}")

    def preferred(candidates: Iterable[Device]) -> list[Device]:
        return sorted(
            candidates,
            key=lambda one: (bool(one.interpreter), one.vendor != "cpu", one.id != last_reference),
        )

    wanted = request.reference_device or "*"
    if not (matching := preferred(device for device in devices if matches(wanted, device))):
        if taken := [device for device in busy if matches(wanted, device)]:
            raise UnavailableError(f"the reference device is not free. {_left_alone(taken[0])}")
        raise no_match("reference device", wanted, devices)
    reference = matching[0]
    cpus = preferred(d for d in inventory.devices if d.vendor == "cpu" and not d.interpreter)
    if not cpus:
        reasons = " ".join(each.reason for each in inventory.unreached)
        raise UnavailableError(f"no CPU can freeze the inputs. {reasons}".strip())
    return Selection(
        devices=tuple(sorted(devices, key=lambda each: (each is not reference, each.id))),
        cpus=(
            *sorted(cpus, key=lambda each: each is not reference),
            *(each for each in inventory.devices if each.vendor == "cpu" and each.interpreter),
        ),
        problems=tuple(problems),
    )


def _left_alone(card: Device) -> str:
    return f"{in_use(card)}, so it was not swept. To sweep it anyway, use --share-gpus."


def selected(devices: Iterable[Device], globs: Sequence[str]) -> list[Device]:
    """Return the devices that match any glob, or all of them if there are no globs."""
    return [each for each in devices if not globs or any(matches(glob, each) for glob in globs)]


def default_configs(devices: Sequence[Device], request: SweepRequest) -> tuple[Config, ...]:
    if request.soak_seconds:  # under any other, a rare difference could be a harmless race
        return (parse_config("deterministic"),)
    names = ["default", "deterministic"]
    if any(device.vendor != "cpu" for device in devices):
        names += ["tf32", "no_tf32"]
    return tuple(parse_config(name) for name in names)


def ineffective_flags(configs: Sequence[Config], devices: Sequence[Device]) -> Iterator[str]:
    """Yield notes on the flags that have no effect on some device."""
    names_by_place: dict[str, dict[str, None]] = {}
    for config in configs:
        for name in config.flags:
            needs = FLAGS[name].needs
            idle = [each.id for each in devices if not FLAGS[name].applies(each, config.flags)]
            if idle:
                unmet = needs and not config.flags.get(needs)
                place = f"without {needs}=true" if unmet else f"to {listed(idle)}"
                names_by_place.setdefault(place, {})[name] = None
    for place, names in names_by_place.items():
        subject = "flags {} do" if len(names) > 1 else "flag {} does"
        yield f"The {subject.format(', '.join(names))} not apply {place}."


def _any_name(glob: str, names: Iterable[str]) -> bool:
    return any(glob == name or fnmatchcase(name.lower(), glob.lower()) for name in names)


def _names(device: Device) -> Iterable[str]:
    kind = device.torch_device.partition(":")[0]
    names = (device.id, device.node, device.vendor, device.model, device.torch_device, kind)
    return filter(None, (*names, device.interpreter))


def matches(glob: str, device: Device) -> bool:
    return _any_name(glob, _names(device))


def might_match(glob: str, unreached: Unreached) -> bool:
    """Whether the glob could match a device of which only node, vendor and install are known."""
    names = [unreached.node, *filter(None, [unreached.interpreter])]
    suffix = f"@{unreached.interpreter}" if unreached.interpreter else ""
    for vendor in [unreached.vendor] if unreached.vendor else _VENDORS:
        kind = _VENDORS.get(vendor, vendor)
        names += [vendor, f"{vendor}:{unreached.node}{suffix}", kind, f"{kind}:0"]
    return _any_name(glob, names)


def no_match(what: str, glob: str, devices: Sequence[Device]) -> InvalidRequestError:
    meant = nearest(glob, (name for device in devices for name in _names(device)))
    hint = f". Did you mean {meant!r}?" if meant else ""
    ids = listed([device.id for device in devices], most=8)
    return InvalidRequestError(f"no {what} matches {glob!r}: the devices are {ids}{hint}")
