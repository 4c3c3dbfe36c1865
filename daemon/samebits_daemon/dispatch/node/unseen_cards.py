"""Finds cards that the system lists but torch does not see, so that they are reported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from samebits.records import Device, Unreached
from samebits_daemon.dispatch.device_masks import cards_allowed
from samebits_daemon.dispatch.node.pci import nvidia_device_file, read, slot

_DISPLAY, _ACCELERATOR = "0x03", "0x1200"  # PCI classes; AMD Instinct cards are the second


@dataclass(frozen=True)
class _Vendor:
    name: str
    title: str
    classes: tuple[str, ...]
    drivers: tuple[str, ...]
    build: str


# The display chips of management controllers are nearly all by other vendors.
_VENDORS = {
    "0x10de": _Vendor("nvidia", "NVIDIA", (_DISPLAY,), ("nvidia",), "CUDA"),
    "0x1002": _Vendor("amd", "AMD", (_DISPLAY, _ACCELERATOR), ("amdgpu",), "ROCm"),
    "0x8086": _Vendor("intel", "Intel", (_DISPLAY,), ("i915", "xe"), "XPU"),
}
_AMD_PROCESSOR = "0x1022"
_ATI_SERVER_DISPLAYS = ("0x515e", "0x4752")  # ES1000, Rage XL
_PASSED_THROUGH = re.compile(r"vfio|pci-stub|pciback")


@dataclass(frozen=True)
class _Card:
    address: str
    driver: str  # "": none is bound


def unseen_cards(
    node: str, seen: Sequence[Device], environment: Mapping[str, str], root: Path = Path("/")
) -> list[Unreached]:
    """Return at most one entry for each vendor. `root` holds sys, proc and dev."""
    folders = sorted((root / "sys/bus/pci/devices").glob("*"))
    unreached = []
    for vendor_id, vendor in _VENDORS.items():
        cards = _cards(vendor_id, folders, root)
        visible = [device for device in seen if device.vendor == vendor.name]
        slots = {slot(device.pci_address) for device in visible}
        unmatched = [card for card in cards if slot(card.address) not in slots]
        allowed = cards_allowed(vendor.name, len(cards), environment)
        if allowed == len(cards) and slots <= {slot(folder.name) for folder in folders}:
            count = len(unmatched)
        else:
            # Masks count in the runtime's order, and not every runtime gives true addresses.
            count = min(len(unmatched), allowed - len(visible))
        if count > 0:
            reason = _explain(node, vendor, unmatched, count, seen)
            unreached.append(Unreached(node=node, vendor=vendor.name, reason=reason))
    return unreached


def listed_cards(environment: Mapping[str, str], root: Path = Path("/")) -> list[tuple[str, int]]:
    """The vendor and number of each card that torch ought to see."""
    folders = sorted((root / "sys/bus/pci/devices").glob("*"))
    return [
        (vendor.name, index)
        for key, vendor in _VENDORS.items()
        for index in range(cards_allowed(vendor.name, len(_cards(key, folders, root)), environment))
    ]


def installed_cards(root: Path = Path("/")) -> int:
    """How many cards are on the PCI bus. Masks, containers and partitions do not change it."""
    folders = list((root / "sys/bus/pci/devices").glob("*"))
    cards = [folder for vendor_id in _VENDORS for folder in _on_bus(vendor_id, folders)]
    return sum(not (folder / "physfn").exists() for folder in cards)


def _cards(vendor_id: str, folders: Sequence[Path], root: Path) -> list[_Card]:
    on_bus = _on_bus(vendor_id, folders)
    return [_Card(folder.name, _driver(folder)) for folder in on_bus if _is_ours(folder, root)]


def _on_bus(vendor_id: str, folders: Sequence[Path]) -> list[Path]:
    vendor = _VENDORS[vendor_id]
    return [
        folder
        for folder in folders
        if read(folder / "vendor") == vendor_id
        and read(folder / "class").startswith(vendor.classes)
        and not _is_built_in(folder, vendor)
    ]


def _explain(
    node: str, vendor: _Vendor, unmatched: Sequence[_Card], count: int, seen: Sequence[Device]
) -> str:
    torch = seen[0].torch if seen else ""
    causes = [
        f"{card.address} is bound to {card.driver}, not {' or '.join(vendor.drivers)}"
        if card.driver
        else f"no driver is bound to {card.address}"
        for card in unmatched
        if card.driver not in vendor.drivers
    ]
    if torch.endswith("+cpu"):
        causes.append(f"this torch is a CPU-only build, so install one for {vendor.build}")
    elif not causes and any(device.vendor == vendor.name for device in seen):
        causes.append("look for driver errors in the kernel's log")
    elif not causes:
        causes.append(
            f"check that torch is a {vendor.build} build that suits the driver, "
            "and that this user may open the device files"
        )
    where = ("" if count == len(unmatched) else "among ") + ", ".join(c.address for c in unmatched)
    cards = f"{count} {vendor.title} card{'s' * (count > 1)}"
    return f"Node {node} has {cards} ({where}) that torch {torch} cannot see: {'; '.join(causes)}."


def _is_built_in(folder: Path, vendor: _Vendor) -> bool:
    if vendor.name == "intel":
        return folder.name.startswith("0000:00:02.")
    if vendor.name != "amd" or read(folder / "class").startswith(_ACCELERATOR):
        return False
    # Graphics inside an AMD processor share a slot with its security and USB controllers.
    siblings = folder.parent.glob(f"{folder.stem}.*")
    return (
        any(read(sibling / "vendor") == _AMD_PROCESSOR for sibling in siblings)
        or read(folder / "device") in _ATI_SERVER_DISPLAYS
        or _driver(folder) == "radeon"  # too old to compute
    )


def _is_ours(folder: Path, root: Path) -> bool:
    """Whether the card is meant for this system. A container's sysfs lists all of its host's."""
    driver = _driver(folder)
    if not driver:
        return not (folder / "physfn").exists()  # a virtual function is meant for a VM
    if _PASSED_THROUGH.search(driver):
        return False
    if driver == "nvidia":
        file = nvidia_device_file(folder.name, root)
        return bool(file) and (root / file.lstrip("/")).exists()
    return any((root / "dev/dri" / entry.name).exists() for entry in folder.glob("drm/renderD*"))


def _driver(folder: Path) -> str:
    try:
        return (folder / "driver").readlink().name
    except OSError:
        return ""
