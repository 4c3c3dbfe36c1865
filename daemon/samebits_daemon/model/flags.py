"""The table of flags: each one's type, where it applies, how it is set and how it is read back.

The setters and getters are handed the `torch` module, so that the table loads without it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from samebits.errors import InvalidRequestError
from samebits.records import Device, FlagValue

Flags = Mapping[str, FlagValue]
DEFAULT_THREADS = 2  # not the core count, so that nodes of different sizes stay comparable

_TRUTH = {"true": True, "on": True, "yes": True, "1": True}
_TRUTH |= {"false": False, "off": False, "no": False, "0": False}


@dataclass(frozen=True, kw_only=True)
class Flag:
    name: str
    type: type[bool] | type[int] | type[float] | type[str]
    help: str
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0, math.inf)
    vendors: tuple[str, ...] = ()  # empty: all
    feature: str = ""  # what a device needs for the flag to mean anything
    environment: Callable[[Any], Mapping[str, str]] | None = None  # set before torch starts
    apply: Callable[[Any, Any], object] | None = None
    read: Callable[[Any, Device], FlagValue] | None = None

    def applies_to(self, device: Device) -> bool:
        right_vendor = not self.vendors or device.vendor in self.vendors
        return right_vendor and (not self.feature or self.feature in device.features)

    def parse(self, value: FlagValue) -> FlagValue:
        """The typed value, from text as people write it or from a settings file's own types."""
        text = str(value).strip().lower()
        if self.type is bool:
            if text in _TRUTH:
                return _TRUTH[text]
            expected = "true or false"
        elif self.type is str:
            if text in self.choices:
                return text
            expected = f"one of {', '.join(self.choices)}"
        else:
            low, high = self.bounds
            try:
                number = int(text) if self.type is int else float(text)
            except ValueError:
                number = math.nan
            if low <= number <= high and math.isfinite(number):
                return number
            expected = "a whole number" if self.type is int else "a number"
            expected += f" from {low:g} " + ("up" if high == math.inf else f"to {high:g}")
        raise InvalidRequestError(f"flag {self.name} takes {expected}, not {value!r}")


def _set_tf32(torch: Any, value: FlagValue) -> None:
    # These are the old setters. After a write to the new `fp32_precision` ones, the old getters
    # raise, and Inductor still calls them.
    torch.set_float32_matmul_precision("high" if value in (True, "matmul") else "highest")
    torch.backends.cudnn.allow_tf32 = value in (True, "conv")
    if torch.version.xpu:
        torch.backends.mkldnn.allow_tf32 = value is True


def _read_tf32(torch: Any, device: Device) -> FlagValue:
    """True or false, or "conv" or "matmul" where only those ops may use TF32."""
    backends = torch.backends
    if device.vendor == "intel":
        return bool(backends.mkldnn.allow_tf32)
    if device.vendor == "cpu":
        return bool(backends.mkldnn.matmul.fp32_precision == "tf32")
    matmul = bool(backends.cuda.matmul.fp32_precision == "tf32")
    if device.vendor != "nvidia" or matmul == (backends.cudnn.conv.fp32_precision == "tf32"):
        return matmul
    return "matmul" if matmul else "conv"


# ATen's variable alone changes neither matmul (MKL) nor convolution (oneDNN).
_ISA_VARIABLES = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_CBWR")
_ISA_VALUES = {
    "default": ("default", "SSE41", "COMPATIBLE"),
    "avx2": ("avx2", "AVX2", "AVX2"),
    "avx512": ("avx512", "AVX512_CORE", "AVX512"),
}

_TABLE = (
    Flag(
        name="deterministic",
        type=bool,
        help="torch.use_deterministic_algorithms. An op with no deterministic form is refused.",
        environment=lambda on: {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if on else {},
        apply=lambda torch, on: torch.use_deterministic_algorithms(on),
        read=lambda torch, _: bool(torch.get_deterministic_debug_mode() == 2),
    ),
    Flag(
        name="threads",
        type=int,
        bounds=(1, 1024),
        help=f"torch.set_num_threads. {DEFAULT_THREADS} unless set.",
        environment=lambda count: {"OMP_NUM_THREADS": str(count), "MKL_NUM_THREADS": str(count)},
        apply=lambda torch, count: torch.set_num_threads(count),
        read=lambda torch, _: int(torch.get_num_threads()),
    ),
    Flag(
        name="tf32",
        type=bool,
        help="Let float32 matmuls and convolutions round their inputs to 10 bits.",
        feature="tf32",
        apply=_set_tf32,
        read=_read_tf32,
    ),
    Flag(
        name="mkldnn",
        type=bool,
        help="torch.backends.mkldnn.enabled: use oneDNN's kernels.",
        vendors=("cpu",),
        apply=lambda torch, on: setattr(torch.backends.mkldnn, "enabled", on),
        read=lambda torch, _: bool(torch.backends.mkldnn.enabled),
    ),
    Flag(
        name="cpu_isa",
        type=str,
        choices=tuple(_ISA_VALUES),
        help="Hold ATen, oneDNN and MKL to an x86 instruction set. `default` is the oldest.",
        vendors=("cpu",),
        environment=lambda isa: dict(zip(_ISA_VARIABLES, _ISA_VALUES[isa], strict=True)),
        read=lambda torch, _: cpu_isa(torch),
    ),
    Flag(
        name="nondet_tol",
        type=float,
        help="How far two backward passes may differ in a gradcheck. 0 unless set.",
    ),
)
FLAGS = {flag.name: flag for flag in _TABLE}


def cpu_isa(torch: Any) -> str:
    name = str(torch.backends.cpu.get_cpu_capability()).lower()
    return "default" if name == "no avx" else name


def effective(flags: Flags, device: Device) -> dict[str, FlagValue]:
    """What a runner on this device sets: the flags that apply to it, and the thread count."""
    applying = {name: value for name, value in flags.items() if FLAGS[name].applies_to(device)}
    return {"threads": DEFAULT_THREADS} | applying


def environment(flags: Flags) -> dict[str, str]:
    """The variables that must be set before a process with these flags starts."""
    variables: dict[str, str] = {}
    for name, value in flags.items():
        if (translate := FLAGS[name].environment) is not None:
            variables |= translate(value)
    return variables


def impossible(flags: Flags, device: Device) -> str:
    """Why no runner can start with these flags on this device, or ""."""
    isa = effective(flags, device).get("cpu_isa", "default")
    if isa != "default" and isa not in device.features:
        return f"cpu_isa={isa}: this processor does not have that instruction set"
    return ""


def spell(value: FlagValue) -> str:
    return str(value).lower()
