"""How far rounding alone can move a reference.

Rounding moves a result smoothly, which is the floor, and it can flip a discrete choice such as a
`relu`, a `max` or a cast. The two are measured apart, since a flip must never widen the floor.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.dtypes import FORMATS, coarsest
from samebits_daemon.runner.ops import Op
from samebits_daemon.runner.outputs import Tensors, inexact, on_host
from samebits_daemon.runner.reference import reference
from samebits_daemon.runner.subject import Subject
from samebits_daemon.runner.widening import WIDE, widen

Result = TypeVar("Result")

_TRIES = 3
_TINY_NUDGE = 2.0**-32
_TINY_GRID = 2.0**-44
# A kernel's own error, in eps of the type that it accumulates in, times its typical result.
_KERNEL_ERROR = 8


def _snap(values: Tensor, eps: float) -> Tensor:
    """Round float64 values to a type with this eps and no limit on its exponent."""
    dropped = 52 + round(math.log2(eps)) if eps else 0
    if dropped <= 0:
        return values
    bits = (values.view(torch.int64) + (1 << dropped - 1)) >> dropped << dropped
    return torch.where(values.isfinite(), bits.view(torch.float64), values)


class _Nudger:
    """Nudges float64 tensors in place, by up to `amount` of each element, onto a grid.

    What is on the grid already came from an op that only moves or picks values, and is left as it
    is. So `x == x.amax()`, which a backward pass may ask, stays true somewhere.
    """

    def __init__(self, seed: int, amount: float, grid: float) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._amount, self._grid = amount, grid

    def input(self, flat: Tensor) -> Tensor:
        flat = widen(flat).clone()
        if (values := _real_view(flat)) is not None:
            values.copy_(_snap(values * (1 + self._amount * self._noise(values)), self._grid))
        return flat

    def result(self, op: Op, tensor: Tensor) -> None:
        if (values := _real_view(tensor)) is None:
            return
        noise = self._noise(values)  # drawn in any case, so that two runs stay in step
        if (self._inexact(values)).any():
            values.copy_(_snap(values + self._shift(op, values, noise), self._grid))

    def _inexact(self, values: Tensor) -> Tensor:
        if self._grid <= FORMATS["float64"].eps:
            return values.isfinite() & (values != 0)
        return values.isfinite() & (_snap(values, self._grid) != values)

    def _shift(self, op: Op, values: Tensor, noise: Tensor) -> Tensor:
        return values.nan_to_num(0, 0, 0) * self._amount * noise

    def _noise(self, values: Tensor) -> Tensor:
        return torch.rand(values.shape, generator=self._generator, dtype=torch.float64) * 2 - 1


class _Rounder(_Nudger):
    """Plays a device that computes in one precision and rounds as badly as it may."""

    def __init__(self, seed: int, sign: int, eps: float, kernel_error: float) -> None:
        super().__init__(seed, sign * eps, eps)
        self._kernel_error = sign * kernel_error

    def _shift(self, op: Op, values: Tensor, noise: Tensor) -> Tensor:
        finite = values.nan_to_num(0, 0, 0)
        reach = finite.abs() * self._amount
        # A sum that nearly cancels is off by a share of its terms, and can change its sign.
        if torch.Tag.pointwise not in op.tags and finite.min() < 0 < finite.max():
            reach += self._kernel_error * finite.square().mean().sqrt()
        return reach * noise.sign() * self._inexact(values)


def _real_view(tensor: Tensor) -> Tensor | None:
    """The tensor's own memory as float64, or None if it is not to be nudged."""
    if tensor.dtype not in WIDE or tensor.layout is not torch.strided or not tensor.numel():
        return None
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return None
    if any(
        step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    ):
        return None
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def floors(subject: Subject, check: Check) -> dict[str, float]:
    """For a floating-point output the largest movement; for another, how many elements moved."""
    eps = _eps(subject, check)

    def nudged(seed: int, amount: float, grid: float = _TINY_GRID) -> Tensors:
        nudger = _Nudger(seed, amount, grid)
        return reference(subject, check, nudger.input, nudger.result)

    def one_way(seed: int) -> tuple[Tensors, Tensors]:
        return nudged(seed, _TINY_NUDGE), nudged(seed, 2 * _TINY_NUDGE)

    # Two nudges far too small to flip a choice, along one direction so that they break exact ties
    # the same way. The movement between them, scaled up, is that of a nudge by eps.
    slopes = _movements(_surviving(partial(one_way, seed) for seed in range(_TRIES)))
    moved = {name: slope * eps / _TINY_NUDGE for name, slope in slopes.items()}

    plain = next(_surviving([partial(reference, subject, check)]), {})
    if discrete := [name for name, output in plain.items() if not inexact(output)]:
        tries = _surviving(partial(nudged, seed, eps, 0.0) for seed in range(_TRIES))
        counts = _movements((plain, each) for each in tries)
        moved |= {name: counts.get(name, 0.0) for name in discrete}
    return {name: value if math.isfinite(value) else 0.0 for name, value in moved.items()}


def flips(subject: Subject, check: Check, lowered_to: str) -> dict[str, float]:
    """The movement when every computed value is rounded. The inputs are exact, and stay so."""
    eps = _eps(subject, check)
    kernel_error = _KERNEL_ERROR * min(eps, FORMATS["float32"].eps)
    if lowered_to:  # such a kernel rounds its operands as well
        eps = kernel_error = FORMATS[lowered_to].eps
    # Each pattern goes both ways, so whatever is within reach of flipping flips in one of them.
    rounders = [_Rounder(seed, sign, eps, kernel_error) for seed in range(2) for sign in (1, -1)]
    plain = next(_surviving([partial(reference, subject, check)]), {})
    tries = _surviving(partial(reference, subject, check, widen, r.result) for r in rounders)
    return _movements((plain, each) for each in tries)


def _surviving(tries: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """A nudge can take a value out of an op's domain. That try shows nothing."""
    for run in tries:
        with suppress(RuntimeError, ValueError, IndexError):
            yield run()


def _eps(subject: Subject, check: Check) -> float:
    return FORMATS[subject.case.precision(check) or coarsest(subject.case.dtype) or "float32"].eps


def _movements(pairs: Iterable[tuple[Tensors, Tensors]]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for one, other in pairs:
        for name, tensor in one.items():
            largest[name] = max(largest.get(name, 0.0), _movement(tensor, other.get(name)))
    return largest


def _movement(one: Tensor, other: Tensor | None) -> float:
    if other is None or one.shape != other.shape:
        return math.inf
    one, other = on_host(one), on_host(other)
    if not inexact(one):
        return float((one != other).sum())
    return float((widen(one) - widen(other)).abs().nan_to_num(0, 0).max()) if one.numel() else 0.0
