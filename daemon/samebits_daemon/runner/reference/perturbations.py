"""Modes that disturb a reference run as rounding would."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.runner.reference.wide_weights import PIECE
from samebits_daemon.torch_core.ops import (
    Args,
    Kwargs,
    Op,
    OpMode,
    is_view,
    op_name,
    outputs_of,
    tensors_in,
)

WHOLE = 1 << 19  # elements: a larger tensor is perturbed in pieces, with noise from a table
_NO_CHOICE = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution", "embedding"}
_TABLE = 1 << 15  # places at which a piece's noise can start


def snap(values: Tensor, eps: float) -> Tensor:
    """Round values to a type with this eps and no limit on its exponent."""
    dropped = 52 + round(math.log2(eps)) if eps else 0
    if dropped <= 0:
        return values
    values = values.double()
    bits = (values.view(torch.int64) + (1 << dropped - 1)).bitwise_and_(-1 << dropped)
    snapped = bits.view(torch.float64)
    # A NaN's bits may carry over into a number's. A sum finds one in a single pass.
    return torch.where(values.isnan(), values, snapped) if values.sum().isnan() else snapped


def snap_in_place(values: Tensor, eps: float) -> None:
    dropped = 52 + round(math.log2(eps)) if eps else 0
    if dropped > 0 and values.dtype is torch.float64 and not values.sum().isnan():
        values.view(torch.int64).add_(1 << dropped - 1).bitwise_and_(-1 << dropped)
    else:
        values.copy_(snap(values, eps))


def real_view(tensor: Tensor, dtype: torch.dtype) -> Tensor | None:
    """The tensor's own memory as real numbers of this type, or None if it must stay as it is."""
    if (
        tensor.dtype.to_real() is not dtype
        or tensor.layout is not torch.strided
        or not tensor.numel()
    ):
        return None
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return None
    if any(size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True)):
        return None
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _typical_term(op: Op, tensor: Tensor) -> float:
    """The size of a typical term of the op's sum, or 0 if it has no sum of mixed signs.

    The error of such a sum depends on the size of its terms, however small the sum itself is.
    """
    finite = tensor.nan_to_num(0, 0, 0)
    signed = finite.is_complex() or finite.min() < 0 < finite.max()
    if torch.Tag.pointwise in op.tags or not signed:
        return 0.0
    return float(finite.abs().square().mean().sqrt())


def _noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Uniform from -1 to 1."""
    return torch.rand(shape, generator=generator, dtype=torch.float32).double().mul_(2).sub_(1)


class InputPerturbation:
    """Perturbs a storage of the inputs by up to `amount` of each element, as ops' results are."""

    def __init__(
        self, dtype: torch.dtype, generator: torch.Generator, amount: float, grid: float
    ) -> None:
        self._dtype, self._generator, self._amount, self._grid = dtype, generator, amount, grid

    def __call__(self, flat: Tensor) -> Tensor:
        flat = flat.clone()
        if (values := real_view(flat, self._dtype)) is not None:
            factor = _noise(values.shape, self._generator).mul_(self._amount).add_(1)
            values.copy_(snap(values.mul_(factor), self._grid))
        return flat

    def piece(self, values: Tensor, storage: int, number: int) -> None:
        """Perturbs one piece of a large storage in place, in the same way each time.

        Drawing a number for every weight would take most of a run's time. So each piece takes its
        factors from a random place in one table.
        """
        seed = self._generator.initial_seed()
        start = random.Random(f"{seed} {storage} {number}").randrange(_TABLE)
        values.mul_(self._factors[start : start + len(values)])
        snap_in_place(values, self._grid)

    @cached_property
    def _factors(self) -> Tensor:
        generator = torch.Generator().manual_seed(~self._generator.initial_seed())
        return _noise([_TABLE + PIECE], generator).mul_(self._amount).add_(1).to(self._dtype)


class Perturbation(OpMode):
    """Perturbs each op's result by up to `amount` of each element, and rounds it to a grid.

    What is on the grid already came from an op that only moves or picks values, and is left as it
    is. So `x == x.amax()`, which a backward pass may ask, stays true somewhere.
    """

    def __init__(self, dtype: torch.dtype, seed: int, amount: float, grid: float) -> None:
        super().__init__()
        self._dtype = dtype  # the reference's
        self._generator = torch.Generator().manual_seed(seed)
        self._amount, self._grid = amount, grid
        self.input = InputPerturbation(dtype, self._generator, amount, grid)

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = self._compute(op, args, kwargs)
        for tensor in () if is_view(op) else outputs_of(op, args, kwargs, result):
            if (values := real_view(tensor, self._dtype)) is not None:
                self._perturb(op, values)
        return result

    def _perturb(self, op: Op, values: Tensor) -> None:
        # A sum near 1 is rounded before its logarithm, and every small loss then errs one way.
        shifts = op_name(op) == "_log_softmax"

        def moved(piece: Tensor, noise: Tensor) -> Tensor:
            scaled = (noise * self._amount).add_(1).mul_(piece)
            return scaled.add_(noise.abs() * self._amount) if shifts else scaled

        self._move(self._pieces(values), moved, zeros_stay=not shifts)

    def _pieces(self, values: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The tensor in pieces that fit in the cache, each with its noise.

        Call it even if nothing will move, so that two runs draw the same numbers.
        """
        if values.numel() <= WHOLE or not values.is_contiguous():
            return [(values, self._noise(values))]
        pieces = values.view(-1).split(PIECE)
        starts = torch.randint(_TABLE, (len(pieces),), generator=self._generator).tolist()
        return [(x, self._table[at : at + len(x)]) for x, at in zip(pieces, starts, strict=True)]

    @cached_property
    def _table(self) -> Tensor:
        return _noise([_TABLE + PIECE], self._generator)

    def _move(
        self,
        pieces: list[tuple[Tensor, Tensor]],
        moved: Callable[[Tensor, Tensor], Tensor],
        *,
        zeros_stay: bool,
    ) -> None:
        if zeros_stay and pieces[1:]:  # the gradient of an embedding is nearly all zeros
            pieces = [each for each in pieces if each[0].count_nonzero()]
        if any(self._inexact(piece).any() for piece, _ in pieces):
            for piece, noise in pieces:
                piece.copy_(snap(moved(piece, noise), self._grid))

    def _compute(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        return op(*args, **kwargs)

    def _inexact(self, values: Tensor) -> Tensor:
        if self._grid > FORMATS["float64"].eps:
            return (values - snap(values, self._grid)).abs_() > 0  # false for a NaN
        # Moving the 3.0 from a `round` would flip a cast that no real rounding can.
        is_whole = (values == values.round()) & (values.abs() * abs(self._amount) <= 1)
        return ~(is_whole | values.isnan())

    def _noise(self, values: Tensor) -> Tensor:
        return _noise(values.shape, self._generator)


class WorstRounding(Perturbation):
    """Simulates a device that computes in one precision and rounds as badly as it may.

    `kernel_error` is what a kernel may lose inside, as a share of its typical value. `sign`
    reverses the whole pattern.
    """

    def __init__(
        self, dtype: torch.dtype, seed: int, sign: int, eps: float, kernel_error: float
    ) -> None:
        super().__init__(dtype, seed, sign * eps, eps)
        self._kernel_error = sign * kernel_error
        self._stretch = sign * 2 * max(eps, kernel_error)
        self._alternation = (-1) ** seed

    def _compute(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """A kernel may itself choose by a rounded value: a grid's cell, a quotient's floor.

        Stretching each argument as a whole finds such jumps. It keeps order, ties and signs, so a
        choice that needs no arithmetic, such as a maximum, stays as it was.
        """
        result = op(*args, **kwargs)
        if is_view(op) or op._schema.is_mutable:
            return result
        if op_name(op) in _NO_CHOICE and any(each.numel() > WHOLE for each in tensors_in(args)):
            return result  # stretching a model's weights would take most of the run's time
        turns = (self._stretch * self._alternation**number for number in count())

        def stretched(tensor: Tensor) -> Tensor:
            if real_view(tensor, self._dtype) is None:
                return tensor
            size = tensor.abs()
            grown = size + next(turns) * (size + _typical_term(op, tensor))
            return (tensor.sgn() * torch.maximum(grown, size / 1024)).where(size.isfinite(), tensor)

        other_args, other_kwargs = tree_map_only(Tensor, stretched, (args, kwargs))
        with suppress(RuntimeError, ValueError):
            other = op(*other_args, **other_kwargs)
            for ours, theirs in zip(tensors_in(result), tensors_in(other), strict=True):
                if real_view(ours, self._dtype) is not None and ours.shape == theirs.shape:
                    smooth = 4 * abs(self._stretch) * (ours.abs() + _typical_term(op, ours))
                    jumped = (theirs - ours).abs() > smooth
                    ours.copy_(torch.where(jumped & theirs.isfinite(), theirs, ours))
        return result

    def _perturb(self, op: Op, values: Tensor) -> None:
        inside = cache(lambda: self._kernel_error * _typical_term(op, values))

        def moved(piece: Tensor, noise: Tensor) -> Tensor:
            reach = piece.nan_to_num(0, 0, 0).abs() * self._amount + inside()
            return piece + reach * noise.sign() * self._inexact(piece)

        self._move(self._pieces(values), moved, zeros_stay=True)
