"""Measures errors against the size of their own elements, where `distance` takes the largest.

There are four tests. Each gives error units that are compared with the usual limit:

    elements  the largest error of one element, in that element's own unit
    slice     the mean of those over one row, column or channel, or over the whole output
    scale     the mean error away from zero, in which honest errors cancel
    offset    the mean signed error, likewise
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import LocalError, LocalErrorSettings, LocalTest
from samebits_daemon.model.rounding import Rounding, is_narrow
from samebits_daemon.tensors.results import Output

Floats = NDArray[np.float64]

_BIAS_TESTS = (LocalTest.SCALE, LocalTest.OFFSET)
BIASES = len(_BIAS_TESTS)
_AFTER_ELEMENTS = BIASES + 2  # values in an array of floors
_CHUNK = 1 << 16  # values widened to float64 at a time; even, so that it splits no complex number
_FEWEST = 16  # elements, for their mean to say more than the largest of them does
# Shares of the limit. A 16-bit kernel accumulates in float32, so its mean error is far below its
# largest. A float32 kernel does not, and one long sum can move every element alike.
_SLICE_SHARE = 1 / 4
_BIAS_SHARES = (3 / 16, 1 / 4)  # for eps, and for the floor
_LISTED = 6


def signed_sums(errors: Floats, expected: Floats) -> Floats:
    """For the scale test, and for the offset test."""
    # Not `@`, which starts threads in every process, and whose bits depend on their number.
    return np.array([np.einsum("i,i->", errors, np.sign(expected)), errors.sum()])


class LocalErrors:
    """Of one floating-point output, against another of the same shape.

    `floors` has a value for each element, then one for each of the signed sums, and then two about
    flips: how many elements may exceed their own floor, and the floor that holds for those.
    """

    def __init__(
        self, ours: Output, theirs: Output, floors: Output | None, rounding: Rounding, flushes: bool
    ) -> None:
        self._ours, self._theirs = ours.values(), theirs.values()
        self._floors = floors.values() if floors else None
        self._is_complex = ours.dtype.startswith("complex")
        self._shape = (*ours.shape, 2) if self._is_complex else ours.shape
        self._rank = len(ours.shape)
        self._narrow = is_narrow(rounding.eps)
        self._flushed_below = rounding.tiny if flushes else 0.0
        self._rounding = replace(rounding, tiny=FORMATS[ours.dtype].underflow)
        self._flip = 0.0  # the largest error that is put down to a flip
        if self._floors is not None and (most := self._floors[-2]):
            flip = rounding.limit * float(self._floors[-1])
            with np.errstate(all="ignore"):
                count = sum(self._flipped(x[1], x[4], flip).sum() for x in self._chunks())
            self._flip = flip if count <= most else 0.0

    def worst(self) -> LocalError:
        with np.errstate(all="ignore"):
            units = np.empty(self._ours.size, np.float32)
            sums, size, lost = np.zeros(BIASES), 0.0, 0.0
            for chunk, errors, expected, magnitudes, unit in self._chunks():
                units[chunk] = np.abs(errors) / unit
                sums += signed_sums(errors, expected)
                size += float(magnitudes.sum())
                lost += float(magnitudes[self._ours[chunk] == 0].sum())
            bias_units = self._bias_units(size)
            found = [self._elements(units), *self._slices(units)]
            found += [
                LocalError(test=test, units=abs(total) / unit, bias=total / size)
                for test, total, unit in zip(_BIAS_TESTS, sums.tolist(), bias_units, strict=True)
                if size and math.isfinite(total)
            ]
        # Wrong elements are named where they are few or alike. Otherwise a bias says more.
        wrong = found[0]
        few = wrong.count * _FEWEST <= units.size or units.size < _FEWEST
        named = wrong.count and (few or wrong.all_zero or wrong.indices)
        beyond = [each for each in found if each.units > self._rounding.limit]
        biased = [each for each in beyond if each.test in _BIAS_TESTS]
        return structs.replace(
            wrong if named else max(biased or found, key=lambda each: each.units),
            lost=min(lost, -float(sums[0])) / size if size else 0.0,
            spread=float(np.mean(units > self._rounding.limit / 2)),
        )

    def weights(self, error: LocalError) -> Floats:
        """What each element's error is multiplied by in this test, for a reproducer."""
        weights, size = np.zeros(self._ours.size), 0.0
        with np.errstate(all="ignore"):
            for chunk, _, expected, magnitudes, unit in self._chunks():
                signs = np.sign(expected) if error.test is LocalTest.SCALE else np.isfinite(unit)
                weights[chunk] = signs if error.test in _BIAS_TESTS else 1 / unit
                size += float(magnitudes.sum())
        weights = weights.reshape(self._shape)
        if error.test in _BIAS_TESTS:
            return weights / self._bias_units(size)[_BIAS_TESTS.index(error.test)]
        if error.test is LocalTest.SLICE:
            at = tuple(slice(None) if each is None else each for each in error.index)
            inside = np.zeros(self._shape)
            inside[at] = 1 / (inside[at].size * _SLICE_SHARE)
            return weights * inside
        return weights

    def _chunks(self) -> Iterator[tuple[slice, Floats, Floats, Floats, Floats]]:
        """Errors, expected values, their magnitudes and their units. Zeros where it cannot tell."""
        for start in range(0, self._ours.size, _CHUNK):
            chunk = slice(start, min(start + _CHUNK, self._ours.size))
            actual, expected = (x[chunk].astype(np.float64) for x in (self._ours, self._theirs))
            errors, magnitudes = actual - expected, np.abs(expected)
            if self._is_complex:  # either part may be off by a share of the modulus
                magnitudes = np.hypot(expected[::2], expected[1::2]).repeat(2)
            floors = np.zeros(1) if self._floors is None else self._floors[chunk]
            unit: Floats = self._rounding.unit(magnitudes, floors)
            # `distance` judges NaNs and infinities. Hardware may flush a subnormal number to zero.
            skipped = ~np.isfinite(errors + unit)
            if self._flushed_below:
                flushed = np.maximum(np.abs(actual), magnitudes) < self._flushed_below
                skipped |= flushed & (actual * expected == 0)
            if self._flip:
                skipped |= self._flipped(errors, unit, self._flip)
            if skipped.any():
                errors[skipped] = expected[skipped] = magnitudes[skipped] = 0.0
                unit[skipped] = np.inf
            yield chunk, errors, expected, magnitudes, unit

    def _flipped(self, errors: Floats, unit: Floats, flip: float) -> NDArray[np.bool_]:
        """The elements that are beyond their own limit, by no more than a flip moves one."""
        return (np.abs(errors) > self._rounding.limit * unit) & (np.abs(errors) <= flip)

    def _bias_units(self, size: float) -> list[float]:
        count = self._ours.size
        floors = [0.0] * BIASES if self._floors is None else self._floors[count:][:BIASES].tolist()
        own, perturbed = _BIAS_SHARES if self._narrow and count >= _FEWEST else (1, 1)
        means = (
            self._rounding.unit(own * size / count, perturbed * each / count) for each in floors
        )
        return [count * each for each in means]

    def _elements(self, units: NDArray[np.float32]) -> LocalError:
        at = int(units.argmax())
        found = LocalError(test=LocalTest.ELEMENTS, units=float(units[at]))
        if found.units <= self._rounding.limit:
            return found
        wrong = units > self._rounding.limit
        magnitudes = np.abs(self._theirs[wrong].astype(np.float64))
        dim, indices = self._concentrated(wrong.reshape(self._shape))
        return structs.replace(
            found,
            count=len(magnitudes),
            index=tuple(map(int, np.unravel_index(at, self._shape)))[: self._rank],
            actual=float(self._ours[at]),
            expected=float(self._theirs[at]),
            magnitudes=(float(magnitudes.min()), float(magnitudes.max())),
            all_zero=not self._ours[wrong].any(),
            dim=dim,
            indices=tuple(indices[:_LISTED]),
            indices_count=len(indices),
        )

    def _concentrated(self, wrong: NDArray[np.bool_]) -> tuple[int, list[int]]:
        """The dimension along which few indices hold all the wrong elements, with those."""
        best: tuple[float, int, list[int]] = (1 / 2, 0, [])
        for dim in range(self._rank if self._rank > 1 else 0):
            indices = np.flatnonzero(wrong.any(axis=self._other_axes(dim)))
            share = len(indices) / self._shape[dim]
            if share <= best[0] and 2 * len(indices) <= np.count_nonzero(wrong):
                best = (share, dim, indices.tolist())
        return best[1:]

    def _slices(self, units: NDArray[np.float32]) -> Iterator[LocalError]:
        # One flip can move a whole row, whose mean error is then no smaller than its largest.
        if not self._narrow or (self._floors is not None and self._floors[-2]):
            return
        shaped, rank = units.reshape(self._shape), self._rank
        # The whole, each index of each dimension, and each row.
        for kept in dict.fromkeys([(), *((dim,) for dim in range(rank)), tuple(range(rank - 1))]):
            if units.size >= _FEWEST * math.prod(self._shape[dim] for dim in kept):
                means = shaped.mean(axis=self._other_axes(*kept), dtype=np.float64)
                at = dict(zip(kept, np.unravel_index(means.argmax(), means.shape), strict=True))
                yield LocalError(
                    test=LocalTest.SLICE,
                    units=float(means.max()) / _SLICE_SHARE,
                    index=tuple(int(at[dim]) if dim in at else None for dim in range(rank)),
                )

    def _other_axes(self, *dims: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self._shape)) if axis not in dims)


def local_errors(
    result: Mapping[str, Output],
    other: Mapping[str, Output],
    floors: Mapping[str, Output] | None,
    local_settings: LocalErrorSettings,
) -> dict[str, LocalErrors]:
    """For each output that can be measured so. Without `floors` they are taken to be zero."""
    found = {}
    for name, ours in result.items():
        theirs, own = other.get(name), floors.get(name) if floors else None
        if theirs is None or ours.shape != theirs.shape or not len(ours.data):
            continue
        size = ours.values().size
        comparable = {ours.dtype, theirs.dtype} <= FORMATS.keys() and size == theirs.values().size
        if comparable and (floors is None or (own and own.shape == (size + _AFTER_ELEMENTS,))):
            rounding = local_settings.limits.of(ours.dtype, local_settings.precision)
            # Under autocast an output is coarser than the type that the floors were measured for.
            if own and (ratio := rounding.eps / FORMATS[local_settings.precision].eps) > 1:
                scaled = own.values() * np.float32(ratio)
                scaled[-2] = own.values()[-2]  # a count
                own = replace(own, data=scaled.tobytes())
            found[name] = LocalErrors(ours, theirs, own, rounding, local_settings.flushes)
    return found
