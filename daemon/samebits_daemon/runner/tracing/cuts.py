"""Finds a small call's tensor inside a large call's, and measures how far the two are apart.

An op's output does not say which dimensions hold rows and positions, and they may be folded
together. So every cut that gives the right shape is tried, and the closest counts.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from samebits_daemon.runner.checks.pairs import Place
from samebits_daemon.torch_core.outputs import inexact

UNRELATED = 1.0  # the error between a number and a NaN, or between two integers
_MASKED = 1e30  # a larger value stands for minus infinity, and says nothing of the others' size


def relative_error(one: Tensor, other: Tensor) -> float:
    """The largest error, against its own element plus a typical one. 0 only if they are equal."""
    if one.dtype is other.dtype and torch.equal(one, other):
        return 0.0
    if not (inexact(one) and inexact(other)):
        return UNRELATED
    narrow = max(one.element_size(), other.element_size()) <= 4
    wide = torch.complex128 if one.is_complex() else torch.float32 if narrow else torch.float64
    one, other = one.to(wide), other.to(wide)
    same = (one == other) | (one.isnan() & other.isnan())
    if same.all():
        return 0.0
    size = torch.maximum(one.abs(), other.abs())
    typical = size.where(size < _MASKED, 0).mean()
    errors = ((one - other).abs() / (size + typical)).nan_to_num(UNRELATED).masked_fill(same, 0)
    return max(float(errors.max()), math.ulp(0.0))


def closest(part: Tensor, whole: Tensor, place: Place) -> tuple[float, Tensor] | None:
    """The error and the cut. None if no cut has the part's shape."""
    best = None
    for cut in _cuts(whole, part.shape, place):
        error = relative_error(part, cut)
        if not error:
            return error, cut
        best = best if best and best[0] <= error else (error, cut)
    return best


def _cuts(whole: Tensor, shape: Sequence[int], place: Place) -> Iterator[Tensor]:
    elements = math.prod(shape)
    for row in _rows(whole, place) if whole.numel() >= elements else ():
        if row.numel() == elements:
            yield row.reshape(shape)
        elif place.positions and row.numel() > elements:
            yield from _positions(row, shape, place)


def _rows(whole: Tensor, place: Place) -> Iterator[Tensor]:
    yield whole  # it may be the same for every row
    for dim, size in enumerate(whole.shape if place.rows > 1 else ()):
        folded, rest = divmod(size, place.rows)
        if not rest:
            yield whole.narrow(dim, place.row * folded, folded)
        if not rest and folded > 1:
            yield whole.unflatten(dim, (folded, place.rows)).select(dim + 1, place.row)


def _positions(row: Tensor, shape: Sequence[int], place: Place) -> Iterator[Tensor]:
    rank = max(row.dim(), len(shape))
    row, wanted = row[(None,) * (rank - row.dim())], (*[1] * (rank - len(shape)), *shape)
    dims = [dim for dim in range(rank) if row.shape[dim] != wanted[dim]]
    for indices in product(*(list(_indices(row.shape[d], wanted[d], place)) for d in dims)):
        cut = row
        for dim, index in zip(dims, indices, strict=True):
            cut = cut.index_select(dim, index)
        yield cut.reshape(shape)


def _indices(size: int, wanted: int, place: Place) -> Iterator[Tensor]:
    folded, rest = divmod(size, place.length)
    for positions in dict.fromkeys(place.positions):
        if not rest and wanted == folded * len(positions):
            own, others = torch.tensor(positions, device="cpu"), torch.arange(folded, device="cpu")
            yield (others[:, None] * place.length + own).flatten()
            if folded > 1:
                yield (own[:, None] * folded + others).flatten()
    if wanted < size < place.length:  # a strided layer has shortened the sequence
        yield torch.arange(wanted, device="cpu") + (size - wanted) * bool(place.positions[0][0])
