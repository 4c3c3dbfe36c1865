"""Configs: named sets of flags, and how they are written."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from samebits.errors import InvalidRequestError
from samebits.records import FlagValue
from samebits_daemon.model.flags.values import FLAGS, Flags, spell
from samebits_daemon.model.names import unknown

PRESETS: Mapping[str, Flags] = {
    "default": {},
    "deterministic": {"deterministic": True},
    "tf32": {"tf32": True},
    "no_tf32": {"tf32": False},
    "strict": {
        "deterministic": True,
        "tf32": False,
        "cudnn_benchmark": False,
        "fp16_reduced_precision_reduction": False,
        "bf16_reduced_precision_reduction": False,
        "fp16_accumulation": False,
    },
    "compiled": {"compile": True},
    "compiled_deterministic": {"compile": True, "deterministic": True},
}
DEFAULT_CONFIGS = "default|deterministic"
_MOST_IN_A_MATRIX = 256
_MOST_COUNTED = 10**9


@dataclass(frozen=True)
class Config:
    name: str
    flags: dict[str, FlagValue]


def parse_flags(raw: Flags) -> dict[str, FlagValue]:
    """Raises InvalidRequestError for an unknown flag or a value of the wrong type."""
    for name in raw:
        if name not in FLAGS:
            raise unknown("flag", name, FLAGS)
    return {name: FLAGS[name].parse(value) for name, value in raw.items()}


def matrix_size(text: str, most: int = _MOST_IN_A_MATRIX) -> int:
    """Count the configs that the text expands to. The count stops at `most` + 1."""
    count = 1
    for part in text.split(","):
        count = min(count * (part.count("|") + 1), most + 1)
    return count


def parse_configs(text: str, named: Mapping[str, Flags] = PRESETS) -> list[Config]:
    """Read a config in which any name or value may be `a|b`, for every combination of them."""
    if (count := matrix_size(text, _MOST_COUNTED)) > _MOST_IN_A_MATRIX:
        made = count if count <= _MOST_COUNTED else f"over {_MOST_COUNTED}"
        raise InvalidRequestError(f"{text!r} makes {made} configs; {_MOST_IN_A_MATRIX} is the most")
    choices = []
    for part in text.split(","):
        key, equals, values = part.partition("=") if "=" in part else ("", "", part)
        choices.append([key + equals + value for value in values.split("|")])
    return [parse_config(",".join(parts), named) for parts in product(*choices)]


def parse_config(text: str, named: Mapping[str, Flags] = PRESETS) -> Config:
    """Read `NAME`, `key=value,...` or a mix, in which the `key=value` parts win.

    The config is named after its parts, written one way and with the flags in alphabetical order.
    """
    bases: list[str] = []
    raw: dict[str, FlagValue] = {}
    for part in text.split(","):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if equals and key in raw:
            raise InvalidRequestError(f"config {text!r} sets {key} twice")
        if equals:
            raw[key] = value
        elif key in named:
            bases.append(key)
        elif key in FLAGS:
            raise InvalidRequestError(f"flag {key} needs a value: write {key}=VALUE")
        else:
            raise unknown("config", key, named)
    own = parse_flags(dict(sorted(raw.items())))
    flags = {name: value for base in bases for name, value in named[base].items()} | own
    return Config(",".join([*bases, *(f"{k}={spell(v)}" for k, v in own.items())]), flags)
