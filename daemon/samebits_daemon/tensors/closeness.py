"""Finds the `atol` and `rtol` with which torch's `assert_close` passes.

It requires `abs(actual - expected) <= atol + rtol * abs(expected)` for every element.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.outputs import is_returned_tensor, is_update
from samebits_daemon.tensors.bounds import Bounds
from samebits_daemon.tensors.results import Output

Floats = NDArray[np.float64]

_CHUNK = 1 << 20  # values widened to float64 at a time; even, so that it splits no complex number
# An rtol above these would say nothing about the large elements.
_MOST_EPS, _MOST_RTOL = 256, 1 / 16


@dataclass(frozen=True)
class RequiredTolerance:
    """The tolerance that some elements of one output need."""

    # (magnitude, gap) for each element whose gap is larger than that of every smaller element. Only
    # these decide the tolerance. A gap is infinite if no tolerance should cover it: between
    # integers, between shapes, or next to a NaN.
    binding: tuple[tuple[float, float], ...]
    typical: float = 0.0  # the median of the nonzero magnitudes
    eps: float = 0.0


def needs(ours: Bounds, theirs: Bounds) -> tuple[RequiredTolerance, ...]:
    """Return what it takes for any result in `ours` to be close to any in `theirs`.

    Either may be the expected one. `theirs` is first rounded to the dtype of `ours`.
    """
    sides = (ours.low, ours.high, theirs.low, theirs.high)
    found: list[RequiredTolerance] = []
    for name in dict.fromkeys(name for side in sides for name in side):
        if is_update(name):  # a test compares the tensor itself
            continue
        outputs = [side[name] for side in sides if name in side]
        forms = {(out.shape, out.values().size, out.dtype in FORMATS) for out in outputs}
        if len(outputs) < len(sides) and not is_returned_tensor(name):
            continue  # a reference function need not work in place
        if len(outputs) < len(sides) or len(forms) > 1:
            return (RequiredTolerance(((0.0, math.inf),)),)
        with np.errstate(all="ignore"):
            found += _needs(outputs)
    return tuple(need for need in found if need.binding)


def _needs(outputs: Sequence[Output]) -> Iterator[RequiredTolerance]:
    dtype, values = outputs[0].dtype, [output.values() for output in outputs]
    if dtype not in FORMATS:
        if not all(np.array_equal(values[0], other) for other in values[1:]):
            yield RequiredTolerance(((0.0, math.inf),))
        return
    own, eps = values[0].dtype, FORMATS[dtype].eps
    for start in range(0, values[0].size, _CHUNK):
        wide = [_rounded(each[start : start + _CHUNK], own) for each in values]
        gap = np.maximum(_apart(wide[1], wide[2]), _apart(wide[0], wide[3]))
        magnitude = np.minimum(_least(*wide[:2]), _least(*wide[2:]))
        if dtype.startswith("complex"):
            gap, magnitude = (np.hypot(each[::2], each[1::2]) for each in (gap, magnitude))
        if not (differing := gap > 0).any():
            continue
        # torch works out both sides in the tensors' own dtype, where each may be rounded.
        gap = gap[differing] * (1 + 2 * eps) + eps * FORMATS[dtype].tiny
        typical = float(np.median(magnitude[magnitude > 0])) if magnitude.any() else 0.0
        yield RequiredTolerance(_binding(magnitude[differing], gap), typical, eps)


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> Floats:
    if dtype.itemsize < 4:  # torch rounds to a narrow type by way of float32
        values = values.astype(np.float32)
    return values.astype(dtype).astype(np.float64)


def _apart(a: Floats, b: Floats) -> Floats:
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _least(low: Floats, high: Floats) -> Floats:
    """Return the smallest magnitude in the interval from `low` to `high`."""
    least = np.where(np.sign(low) == np.sign(high), np.minimum(np.abs(low), np.abs(high)), 0.0)
    return np.nan_to_num(least, posinf=0.0)


def _binding(magnitude: Floats, gap: Floats) -> tuple[tuple[float, float], ...]:
    order = np.argsort(magnitude)
    magnitude, gap = magnitude[order], gap[order]
    outdoes = gap > np.concatenate([[0.0], np.maximum.accumulate(gap)[:-1]])
    return tuple(zip(magnitude[outdoes].tolist(), gap[outdoes].tolist(), strict=True))


def atol_for(found: Iterable[RequiredTolerance], rtol: float) -> float:
    """Return the smallest atol that is enough with this rtol."""
    short = (gap - rtol * magnitude for need in found for magnitude, gap in need.binding)
    return max(0.0, max(short, default=0.0))


def tightest(found: Sequence[RequiredTolerance]) -> tuple[float, float]:
    """Return the atol and rtol that are enough, and are tightest for a typical element."""
    if not found:
        return 0.0, 0.0
    eps = max(need.eps for need in found)
    most = max(eps, min(_MOST_EPS * eps, _MOST_RTOL))
    typical = median(need.typical for need in found)

    def allowance(pair: tuple[float, float]) -> float:
        return pair[0] + pair[1] * typical

    rtols = (eps * 2**power for power in range(int(math.log2(most / eps)) + 1))
    best = min(((atol_for(found, rtol), rtol) for rtol in rtols), key=allowance)
    # An rtol alone holds at any scale of the inputs, which is worth a little slack.
    alone = max(gap / size if size else math.inf for need in found for size, gap in need.binding)
    if alone <= most and allowance((0.0, alone)) <= 2 * allowance(best):
        return 0.0, max(alone, eps)
    return best
