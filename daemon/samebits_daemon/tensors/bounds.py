"""The least and the greatest value that each element took, over any number of results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from samebits_daemon.model.evidence import Difference, Distance
from samebits_daemon.tensors.results import Output

Result = Mapping[str, Output]


@dataclass(frozen=True)
class Bounds:
    """Any difference between results shows between `low` and `high`, even a NaN or a shape."""

    low: Result
    high: Result

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(result, result)

    def including(self, result: Result) -> Self:
        if _form(self.low) != _form(self.high):
            return self
        if _form(result) != _form(self.low):
            return replace(self, high=result)
        # `fmin` ignores a NaN and `maximum` keeps it, so a NaN in only some results shows.
        low, high = _each(np.fmin, self.low, result), _each(np.maximum, self.high, result)
        return replace(self, low=low, high=high)


def widest(*distances: Distance) -> Distance:
    """Merge distances: keep each output's largest difference and its largest magnitude."""
    found: dict[str, Difference] = {}
    for each in (difference for distance in distances for difference in distance):
        before = found.setdefault(each.output, each)
        wider = max(before, each, key=lambda one: one.max_abs)
        found[each.output] = replace(wider, scale=max(before.scale, each.scale))
    return tuple(found.values())


def _form(result: Result) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {name: (output.dtype, output.shape) for name, output in result.items()}


def _each(choose: np.ufunc, ours: Result, theirs: Result) -> Result:
    with np.errstate(invalid="ignore"):
        return {
            name: replace(output, data=choose(output.values(), theirs[name].values()).tobytes())
            for name, output in ours.items()
        }
