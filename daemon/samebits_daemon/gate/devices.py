"""Chooses the devices that a gate tests, and says how one differs from a recorded kind."""

from collections.abc import Iterable, Iterator, Sequence

from samebits.records import Device, Inventory
from samebits_daemon.model.names import count
from samebits_daemon.sweep.planning.device_selection import might_match, no_match, selected

_FACTS = ("model", "architecture", "compute_units", "features", "driver", "torch")


def cards_or_cpu(inventory: Inventory, globs: Sequence[str]) -> tuple[list[Device], list[str]]:
    """The devices to test, and a sentence for each that should be tested and cannot be."""
    if not globs:
        cards = [each for each in inventory.devices if each.vendor != "cpu"]
        reasons = [each.reason for each in inventory.unreached]
        return cards if cards or reasons else list(inventory.devices), reasons
    unreached = [u for u in inventory.unreached if any(might_match(glob, u) for glob in globs)]
    for glob in globs:
        if not (unreached or selected(inventory.devices, [glob])):
            raise no_match("device", glob, inventory.devices)
    return selected(inventory.devices, globs), [each.reason for each in unreached]


def missing_cards(installed: int, recorded: Iterable[Sequence[int]]) -> list[str]:
    """`recorded` has the numbers of cards in the recorded nodes, for each kind of device here.

    A card that has left the bus gives no wrong result, so only its absence shows it. The node may
    also be a smaller model, so it is not called faulty.
    """
    more = [n for counts in recorded if installed not in counts for n in counts if n > installed]
    if not more:
        return []
    return [
        f"this node has {count(installed, 'GPU')} on its PCI bus, but a recorded node had "
        f"{min(more)}. If none is missing, run `samebits gate record` on this node too"
    ]


def differences(here: Device, recorded: Device) -> Iterator[str]:
    def facts(device: Device) -> dict[str, object]:
        own = {name: getattr(device, name) for name in _FACTS}
        return {**own, **device.libraries, **device.environment}

    ours, theirs = facts(here), facts(recorded)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            yield f"{name} is {ours.get(name, 'unset')}, not {theirs.get(name, 'unset')}"
