"""Works out what a set of flags means on a device."""

from samebits.records import Device, FlagValue
from samebits_daemon.model.flags.flag import Flags
from samebits_daemon.model.flags.table import DEFAULT_THREADS, TABLE

__all__ = [
    "FLAGS",
    "Flags",
    "effective",
    "environment",
    "impossible",
    "spell",
    "spell_flags",
    "turned_off",
]

FLAGS = {flag.name: flag for flag in TABLE}


def effective(flags: Flags, device: Device) -> dict[str, FlagValue]:
    """What a runner on this device sets: the flags that apply to it, and the thread count."""
    applying = {name: value for name, value in flags.items() if FLAGS[name].applies(device, flags)}
    return {"threads": DEFAULT_THREADS} | applying


def environment(flags: Flags) -> dict[str, str]:
    """The variables that must be set before a process with these flags starts."""
    variables: dict[str, str] = {}
    for flag in TABLE:
        if flag.environment and flag.name in flags:
            variables |= flag.environment(flags[flag.name])
    return variables


def impossible(flags: Flags, device: Device) -> str:
    """Say why no runner can start with these flags on this device. Empty if one can."""
    isa = environment(effective(flags, device)).get("ATEN_CPU_CAPABILITY", "default")
    if isa != "default" and isa not in device.features:  # it would die of SIGILL
        return f"cpu_isa={isa}: this processor does not have that instruction set"
    return ""


def turned_off(flags: Flags, name: str) -> dict[str, FlagValue]:
    """Turn off a flag that lowers precision, and remove the flags that would override it."""
    kept = {other: value for other, value in flags.items() if name not in FLAGS[other].refines}
    return kept | {name: FLAGS[name].off}


def spell(value: FlagValue) -> str:
    return str(value).lower()


def spell_flags(flags: Flags) -> str:
    """Format the flags as `--config` takes them."""
    return ",".join(f"{name}={spell(value)}" for name, value in flags.items())
