"""Gives devices ids that stay the same from sweep to sweep, and that no two cards share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from samebits.records import Device

# Intel's driver makes a uuid from the PCI address, so two servers of one design share theirs.
_WORLDWIDE_UUIDS = ("nvidia", "amd")


def identified(devices: Sequence[Device], interpreter: str) -> Iterator[Device]:
    """Add ids to the devices that one install sees on one node."""
    uuids = Counter((device.vendor, device.uuid) for device in devices)
    places = Counter(map(_place, devices))
    earlier: Counter[str] = Counter()
    for device in devices:
        unique = device.uuid and uuids[device.vendor, device.uuid] == 1
        if device.vendor == "cpu":
            name = device.node
        elif unique and device.vendor in _WORLDWIDE_UUIDS:
            name = device.uuid
        else:
            place = _place(device)
            name = f"{device.node}/{place}" + (f"/{earlier[place]}" if places[place] > 1 else "")
            earlier[place] += 1
        suffix = f"@{interpreter}" if interpreter else ""
        yield replace(device, id=f"{device.vendor}:{name}{suffix}", interpreter=interpreter)


def hardware_id(device: Device) -> str:
    """Return the device's id without the install."""
    return device.id.removesuffix(f"@{device.interpreter}")


def with_node_in_id(device: Device) -> Device:
    """Add the node to the id, for a card whose uuid also occurs on another machine."""
    return replace(device, id=device.id.replace(":", f":{device.node}/", 1))


def _place(device: Device) -> str:
    tile = device.partition.replace(" ", "") if device.vendor == "intel" else ""
    if device.pci_address:
        return f"{device.pci_address}/{tile}".removesuffix("/")
    return device.uuid or device.torch_device.rpartition(":")[2]
