"""The error unit, in which every verdict on rounding is measured."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

from samebits.records import SweepRequest
from samebits_daemon.model.dtypes import FORMATS, coarsest

Size = TypeVar("Size", bound=Any)  # a number, or an array with one for each element


def is_narrow(eps: float) -> bool:
    """Whether it is the eps of a type of 16 bits or fewer."""
    return eps > FORMATS["float32"].eps


@dataclass(frozen=True)
class Rounding:
    """The rounding error that is allowed in one output."""

    eps: float
    tiny: float
    limit: float  # in error units

    def unit(self, magnitude: Size, floor: Size) -> Size:
        """Return the error unit. `floor` is how far rounding in the workload moves the value."""
        return cast(Size, self.eps * magnitude + floor + self.tiny)


@dataclass(frozen=True)
class RoundingLimits:
    """A sweep's two limits, in error units."""

    wide: float
    narrow: float

    @classmethod
    def asked_by(cls, request: SweepRequest) -> Self:
        return cls(request.rounding_limit, request.rounding_limit_16bit)

    def of(self, dtype: str, *computed_in: str) -> Rounding:
        """Return the rounding for an output. The coarsest dtype that went into it sets the eps."""
        precision = FORMATS[coarsest(dtype, *computed_in) or "float32"]
        limit = self.narrow if is_narrow(precision.eps) else self.wide
        return Rounding(precision.eps, FORMATS.get(dtype, precision).tiny, limit)
