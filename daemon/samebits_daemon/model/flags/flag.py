"""The description of one flag. `table` lists them all."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from samebits.errors import InvalidRequestError
from samebits.records import Device, FlagValue
from samebits_daemon.model.dtypes import canonical_dtype
from samebits_daemon.model.names import TRUTH

Flags = Mapping[str, FlagValue]


@dataclass(frozen=True)
class Lowering:
    """A lower precision that a flag allows instead of the case's own."""

    precision: str  # a dtype that has the same eps
    families: tuple[str, ...]  # the op families that it affects: see Traits.families
    dtypes: tuple[str, ...] = ("float32",)  # the dtypes that it lowers


@dataclass(frozen=True, kw_only=True)
class Flag:
    """One flag. Its setter and getter take `torch` as an argument, so the table needs no torch."""

    name: str
    type: type[bool] | type[int] | type[float] | type[str]
    help: str
    set_by: str
    read_by: str = ""  # "" for a flag of samebits itself, which torch cannot read back
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0, math.inf)
    vendors: tuple[str, ...] = ()  # empty: all
    feature: str = ""  # what a device must have for the flag to mean anything
    needs: str = ""  # another flag that must be on
    refines: tuple[str, ...] = ()  # broader flags that it overrides
    lowers: Mapping[FlagValue, Lowering] = field(default_factory=dict)  # by the value read back
    off: FlagValue = False  # the value that lowers nothing
    unset: FlagValue | None = None  # the value to assume if it is not given and cannot be read back
    environment: Callable[[Any], Mapping[str, str]] | None = None  # set before torch starts
    apply: Callable[[Any, Any], object] | None = None
    read: Callable[[Any, Device], FlagValue | None] | None = None  # None: unset, or unknown

    def applies(self, device: Device, flags: Flags) -> bool:
        right_vendor = not self.vendors or device.vendor in self.vendors
        able = not self.feature or self.feature in device.features
        return right_vendor and able and (not self.needs or bool(flags.get(self.needs)))

    @property
    def values(self) -> str:
        if self.type is bool:
            return "true or false"
        if self.type is str:
            return f"one of {', '.join(self.choices)}"
        low, high = self.bounds
        kind = "a whole number" if self.type is int else "a number"
        return f"{kind} from {low:g} " + ("up" if high == math.inf else f"to {high:g}")

    def parse(self, value: FlagValue) -> FlagValue:
        """Convert text, or a value from a settings file, to the flag's type."""
        text = str(value).strip().lower()
        if self.type is bool and text in TRUTH:
            return TRUTH[text]
        if self.type is str:
            text = "off" if TRUTH.get(text) is False else canonical_dtype(text)
            for choice in (str(value).strip().lower(), text):
                if choice in self.choices:
                    return choice
        if self.type in (int, float):
            with suppress(ValueError):
                number = int(text) if self.type is int else float(text)
                if self.bounds[0] <= number <= self.bounds[1] and math.isfinite(number):
                    return number
        raise InvalidRequestError(f"flag {self.name} takes {self.values}, not {value!r}")
