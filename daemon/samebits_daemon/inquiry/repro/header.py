"""What a script says of its finding and of the environments, to a reader of a bug report."""

from collections.abc import Iterator

from samebits.records import Device, Finding, Kind
from samebits_daemon.model.flags.values import Flags, effective, spell

_OTHER_SIDE = {
    Kind.CONFIG_MISMATCH: "Compared with a second process on the same device",
    Kind.DEVICE_MISMATCH: "Compared with expected.pt, from",
    Kind.SUSPECT_DEVICE: "Compared with expected.pt, from a device that should give the same bits",
    Kind.DRIFT: "Compared with expected.pt, from an earlier run",
    Kind.INACCURATE: "Compared with the float64 result, as first made on",
}


def found(finding: Finding) -> str:
    return f"Found by samebits ({finding.kind}, {finding.id}): {' '.join(finding.message.split())}"


def other_side(kind: Kind, device: Device, flags: Flags | None) -> str:
    title = _OTHER_SIDE[kind]
    if kind is Kind.CONFIG_MISMATCH and flags is not None:
        return f"{title}:\n  flags: {_flags(flags, device)}"
    return environment(title, device, flags)


def environment(title: str, device: Device, flags: Flags | None) -> str:
    facts = [*_facts(device), ("flags", "" if flags is None else _flags(flags, device))]
    return "\n".join([f"{title}:", *(f"  {name}: {text}" for name, text in facts if text)])


def _flags(flags: Flags, device: Device) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in effective(flags, device).items())


def _facts(device: Device) -> Iterator[tuple[str, str]]:
    units = f"{device.compute_units} compute units" if device.compute_units else ""
    details = ", ".join(filter(None, (device.vendor, device.architecture, units, device.partition)))
    yield "torch", device.torch
    yield "device", f"{device.model} ({details})"
    yield "driver", device.driver
    # A processor's entry is a digest, which tells a reader nothing.
    yield (
        "libraries",
        ", ".join(f"{k} {v}" for k, v in device.libraries.items() if k != "processor"),
    )
    yield "variables", " ".join(f"{k}={v}" for k, v in device.environment.items())
