"""Measures how far one result is from another. The judge decides what that means."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, Distance
from samebits_daemon.model.outputs import is_state, is_text
from samebits_daemon.tensors.results import Output

_CHUNK = 1 << 13  # elements widened to float64 at a time: few enough to stay in the cache


def distance(result: Mapping[str, Output], other: Mapping[str, Output]) -> Distance:
    """One difference for each output of either. `other` may be more precise than `result`."""
    names = dict.fromkeys([*result, *other])
    with np.errstate(all="ignore"):
        return tuple(_difference(name, result.get(name), other.get(name)) for name in names)


def _difference(name: str, ours: Output | None, theirs: Output | None) -> Difference:
    if ours is None or theirs is None:
        verb = "changes" if is_state(name) else "has"
        remark = f"only {'the other side' if ours is None else 'this side'} {verb} it"
        return replace(_incomparable(name, ours or theirs, remark), extra=theirs is None)
    if ours.shape != theirs.shape:
        found = _incomparable(name, ours, f"shape {list(ours.shape)} for {list(theirs.shape)}")
        return replace(found, sizes=(math.prod(ours.shape), math.prod(theirs.shape)))
    a, b = ours.values(), theirs.values()
    floating = ours.dtype in FORMATS
    if floating != (theirs.dtype in FORMATS) or a.size != b.size:
        return _incomparable(name, ours, f"{ours.dtype} for {theirs.dtype}")

    largest, at, differing, scale, nans, infinite = 0.0, 0, 0, 0.0, 0, 0
    for start in range(0, a.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        gaps, magnitude = (_float_gaps if floating else _integer_gaps)(a[chunk], b[chunk])
        differing += int(np.count_nonzero(gaps))
        nans += int(np.count_nonzero(a[chunk] != a[chunk]))
        scale = max(scale, magnitude)
        if gaps[worst := int(gaps.argmax())] > largest:
            largest, at = float(gaps[worst]), start + worst
        if math.isinf(gaps[worst]):
            infinite += int(np.isinf(gaps).sum())

    size = math.prod(ours.shape)
    index = np.unravel_index(at * size // a.size, ours.shape) if size else ()
    return Difference(
        output=name,
        dtype=ours.dtype,
        size=size,
        differing=differing,
        max_abs=largest,
        index=tuple(map(int, index)),
        scale=scale,
        remark=f"{float(a[at]):g} for {float(b[at]):g}" if math.isinf(largest) else "",
        same_bits=not differing and ours.dtype == theirs.dtype and a.tobytes() == b.tobytes(),
        nans=nans,
        infinite=infinite,
        values=f"{a[at]} for {b[at]}" if differing and not floating and not is_text(name) else "",
    )


def _incomparable(name: str, output: Output | None, remark: str) -> Difference:
    dtype = output.dtype if output else ""
    return Difference(
        output=name, dtype=dtype, size=0, differing=1, max_abs=math.inf, index=(), scale=0.0,
        remark=remark,
    )  # fmt: skip


def _float_gaps(a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[np.float64], float]:
    wide_a, wide_b = a.astype(np.float64, copy=False), b.astype(np.float64, copy=False)
    gaps, magnitudes = np.abs(wide_a - wide_b), np.abs(wide_b)
    if math.isfinite(gaps.max()) and math.isfinite(a.dtype.type(scale := magnitudes.max())):
        return gaps, float(scale)
    # A finite float64 that overflows the result's type is rightly an infinity there.
    rounded_b = b.astype(a.dtype).astype(np.float64)
    special = ~(np.isfinite(wide_a) & np.isfinite(rounded_b))
    if special.any():
        same = (wide_a == rounded_b) | (np.isnan(wide_a) & np.isnan(rounded_b))
        gaps[special] = np.where(same[special], 0.0, np.inf)
        magnitudes[~np.isfinite(rounded_b)] = 0.0
    return gaps, float(magnitudes.max())


def _integer_gaps(a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[np.float64], float]:
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    # Beyond 2**53, different integers can be the same float64.
    gaps = np.maximum(np.abs(wide_a - wide_b), a != b)
    return gaps, float(np.abs(wide_b).max())
