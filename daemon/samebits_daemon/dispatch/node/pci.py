"""Reads what /sys and /proc say about a card at a PCI address."""

import re
from pathlib import Path

Slot = tuple[int, ...]


def slot(address: str) -> Slot | None:
    """Return domain, bus and device, without the function, which differs between partitions."""
    match = re.fullmatch(r"([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)(?:\.\w+)?", address.lower())
    return tuple(int(part, 16) for part in match.groups()) if match else None


def nvidia_device_file(address: str, root: Path) -> str:
    """Return a path such as /dev/nvidia0, or nothing if the driver does not have the card."""
    for folder in (root / "proc/driver/nvidia/gpus").glob("*"):
        minor = re.search(r"^Device Minor:\s*(\d+)", read(folder / "information"), re.MULTILINE)
        if minor and slot(folder.name) == slot(address):
            return f"/dev/nvidia{minor[1]}"
    return ""


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
