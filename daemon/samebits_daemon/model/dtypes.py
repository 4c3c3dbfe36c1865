"""The floating-point types, by torch's names."""

from dataclasses import dataclass

from samebits.errors import InvalidRequestError
from samebits_daemon.model.names import nearest


@dataclass(frozen=True)
class Format:
    eps: float
    tiny: float  # the smallest normal number

    @property
    def underflow(self) -> float:
        """The error that underflow may add. Subnormals may be flushed, except in float16."""
        return self.tiny * self.eps if self.tiny > 1e-30 else self.tiny


_HALF = Format(2.0**-10, 2.0**-14)
_SINGLE = Format(2.0**-23, 2.0**-126)
_DOUBLE = Format(2.0**-52, 2.0**-1022)

FORMATS = {
    "float8_e4m3fn": Format(2.0**-3, 2.0**-6),
    "float8_e4m3fnuz": Format(2.0**-3, 2.0**-7),
    "float8_e5m2": Format(2.0**-2, 2.0**-14),
    "float8_e5m2fnuz": Format(2.0**-2, 2.0**-15),
    "bfloat16": Format(2.0**-7, 2.0**-126),
    "float16": _HALF,
    "float32": _SINGLE,
    "float64": _DOUBLE,
    "complex32": _HALF,
    "complex64": _SINGLE,
    "complex128": _DOUBLE,
}

# What a workload's inputs can be converted to.
CONVERTIBLE = ("float32", "bfloat16", "float16", "float64", "complex64", "complex128")
# These can be requested only from a suite that makes its inputs in them.
OTHERS = ("complex32", "int64", "int32", "int16", "int8", "uint8", "bool")
# A case may have any of these, if its workload makes such inputs.
EVERY = (*FORMATS, *OTHERS[1:], "uint16", "uint32", "uint64")
_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "bf16": "bfloat16",
    "half": "float16",
    "fp16": "float16",
    "double": "float64",
    "fp64": "float64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


def canonical_dtype(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    return _ALIASES.get(name, name)


def parse_dtype(text: str, known: tuple[str, ...] = CONVERTIBLE + OTHERS) -> str:
    if (name := canonical_dtype(text)) not in known:
        spellings = [*known, *(alias for alias, meant in _ALIASES.items() if meant in known)]
        meant = canonical_dtype(nearest(name, spellings))
        hint = f"did you mean {meant!r}?" if meant else f"choose from {', '.join(known)}"
        raise InvalidRequestError(f"unknown dtype {text!r}: {hint}")
    return name


def coarsest(*dtypes: str) -> str:
    """The least precise floating-point type among these, or "" if there is none."""
    floating = [dtype for dtype in dtypes if dtype in FORMATS]
    return max(floating, key=lambda dtype: FORMATS[dtype].eps, default="")
