"""How far rounding inside a workload can move each element of its reference.

The reference is run again with its inputs and every op's result perturbed, by half of what the
default limit allows. That is enough to flip any discrete choice that rounding can flip.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.rounding import is_narrow
from samebits_daemon.runner.case.inputs import Convert
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.reference.float64 import reference
from samebits_daemon.runner.reference.floors import OUT_OF_DOMAIN
from samebits_daemon.runner.reference.kernel_errors import (
    Terms,
    cancels_against,
    grid_place,
    may_cancel,
    rounds_once,
)
from samebits_daemon.runner.reference.perturbations import Perturbation, real_view, snap
from samebits_daemon.runner.reference.wide_weights import PIECE
from samebits_daemon.tensors.local_errors import BIASES, Floats, signed_sums
from samebits_daemon.tensors.results import Output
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
from samebits_daemon.torch_core.outputs import Tensors, inexact, on_host
from samebits_daemon.torch_core.widening import widen

Run = Callable[[Convert, OpMode | None], Tensors]  # given what to do with inputs, and with ops

_WIDE_AMPLITUDE, _NARROW_AMPLITUDE = 128, 4  # in eps
# Seeds and signs. An honest 16-bit error is nearer its limit, and so its floor must be surer.
_FEW_WIDE, _FEW_NARROW = ([(seed, 1) for seed in range(count)] for count in (3, 5))
_MANY = [*((seed, 1) for seed in range(12)), *((seed, -1) for seed in range(4))]
# An element that one try moves this many times as far as any other depends on a rare flip. Real
# rounding is weaker than the tries: in ResNet-50 it finds under one more for each 200 of them.
_RARE, _FLIPS_PER_UNSEEN = 16, 8
_GRIDS = {torch.float64: 2.0**-44, torch.float32: 2.0**-21}


def element_floors(
    prepared: PreparedCase, check: Check, dtype: torch.dtype, thorough: bool
) -> dict[str, Output]:
    """`dtype` is the reference's. Two forms that are compared may each cancel in other elements."""
    forms = [prepared]
    if check is Check.VARIANTS and (other := prepared.workload.same_as):
        forms += [
            replace(prepared, function=other, workload=replace(prepared.workload, reference=None))
        ]
    precision, found = prepared.case.computes_in(check), dict[str, Output]()
    for form in forms:
        with suppress(*OUT_OF_DOMAIN if form is prepared else [Exception]):  # it may lack float64
            run = partial(reference, form, check, dtype)
            for name, floors in floors_of(run, precision, dtype, thorough).items():
                earlier = found.setdefault(name, floors)
                if earlier.shape == floors.shape:
                    wider = np.maximum(earlier.values(), floors.values())
                    found[name] = replace(floors, data=wider.data.cast("B"))
    return found


def floors_of(run: Run, precision: str, dtype: torch.dtype, thorough: bool) -> dict[str, Output]:
    """In the form that `LocalErrors` takes. An output that no try gave is left out."""
    eps = FORMATS[precision].eps
    movements = {n: _Movement(t, thorough) for n, t in run(_as_it_is, None).items() if inexact(t)}
    for perturb_input, mode, amplitude in _tries(precision, dtype, thorough):
        with suppress(*OUT_OF_DOMAIN):
            for name, moved in run(perturb_input, mode).items():
                if name in movements:
                    movements[name].add(moved, amplitude)
    measured = {name: each for name, each in movements.items() if each.is_measured}
    # Among a network's millions of `relu`s, real rounding flips some that no try did. The flips
    # that only one try made show how common those are. A flip may reach any of the outputs.
    rare = {name: each.rarely_moved(eps) for name, each in measured.items()}
    share = sum(rare.values()) / (sum(map(len, measured.values())) or 1)
    return {
        name: each.floors(eps, math.ceil(max(rare[name], share * len(each)) / _FLIPS_PER_UNSEEN))
        for name, each in measured.items()
    }


def _as_it_is(flat: Tensor) -> Tensor:
    return flat


def _tries(
    precision: str, dtype: torch.dtype, thorough: bool
) -> Iterator[tuple[Convert, OpMode, float]]:
    """Each with its size in eps."""
    narrow = is_narrow(FORMATS[precision].eps)
    amplitude = _NARROW_AMPLITUDE if narrow else _WIDE_AMPLITUDE
    # Equal values round alike, so real errors can add up where random ones cancel.
    yield _as_it_is, _Casting(dtype, getattr(torch, precision).to_real()), 0.0
    for seed, sign in _MANY if thorough else _FEW_NARROW if narrow else _FEW_WIDE:
        perturbation = _KernelPerturbation(dtype, seed, sign * amplitude, precision)
        yield perturbation.input, perturbation, amplitude


class _Movement:
    """The farthest that each element of one output has moved, for a perturbation of one eps."""

    def __init__(self, plain: Tensor, thorough: bool) -> None:
        self._shape, self._is_complex = plain.shape, plain.is_complex()
        self._plain = _flat(plain)
        self._elements = np.zeros(len(self._plain))
        # The second farthest. A few tries often differ that much by chance.
        self._seconds = np.zeros(len(self._plain), np.float32) if thorough else None
        self._sums: list[Floats] = []
        self._rounded_sums = np.zeros(BIASES)

    def __len__(self) -> int:
        return len(self._plain)

    @property
    def is_measured(self) -> bool:
        return len(self._sums) > 1

    def add(self, moved: Tensor, amplitude: float) -> None:
        """An amplitude of 0 stands for real rounding."""
        if moved.shape != self._shape or moved.is_complex() != self._is_complex:
            return
        flat, sums = _flat(moved), np.zeros(BIASES)
        for start in range(0, len(flat), PIECE):
            span = slice(start, start + PIECE)
            plain, elements = self._plain[span], self._elements[span]
            with np.errstate(all="ignore"):
                steps = flat[span] - plain
                sizes = np.abs(steps)
                if not np.isfinite(largest := sizes.max()):  # it may leave a domain, or overflow
                    unknown, plain = ~np.isfinite(steps), np.nan_to_num(plain)
                    sizes[unknown], steps[unknown] = np.inf, 0.0
                if largest:
                    sums += signed_sums(steps, plain)
                    sizes /= amplitude or _NARROW_AMPLITUDE
                    if self._seconds is not None:
                        seconds = self._seconds[span]
                        np.maximum(seconds, np.minimum(elements, sizes), out=seconds)
                    np.maximum(elements, sizes, out=elements)
        if amplitude:
            self._sums.append(sums / amplitude)
        else:
            self._rounded_sums = np.abs(sums)

    def floors(self, eps: float, flipped: int) -> Output:
        """`flipped` elements may have the largest floor in place of their own."""
        elements, magnitudes = self._elements, np.nan_to_num(np.abs(self._plain))
        with np.errstate(all="ignore"):
            if self._is_complex:
                elements, magnitudes = (
                    np.hypot(x[::2], x[1::2]).repeat(2) for x in (elements, magnitudes)
                )
            # The last op's own rounding is in the unit already.
            elements = np.maximum(elements - eps * magnitudes, 0.0)
            # Their common part comes from their large size. The rounded run has the real one.
            sums = np.abs(self._sums - np.mean(self._sums, 0)).max(0)
            sums += self._rounded_sums / (1 if is_narrow(eps) else _WIDE_AMPLITUDE)
            largest = elements.max(initial=0.0, where=np.isfinite(elements))
            flat = np.concatenate([elements, sums, [flipped, largest]])
            flat = flat.astype(np.float32 if eps >= FORMATS["float32"].eps else np.float64)
        return Output(flat.dtype.name, flat.shape, flat.data.cast("B"))

    def rarely_moved(self, eps: float) -> int:
        """How many elements one try moved far more than any other did."""
        if self._seconds is None:
            return 0
        usual = np.maximum(self._seconds, eps * np.abs(self._plain))
        return int(((self._elements > _RARE * usual) & np.isfinite(self._elements)).sum())


def _flat(tensor: Tensor) -> Floats:
    wide = widen(on_host(tensor)).contiguous()
    return (torch.view_as_real(wide) if wide.is_complex() else wide).flatten().numpy()


class _Casting(OpMode):
    """Rounds each op's result to the case's own type."""

    def __init__(self, dtype: torch.dtype, own: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._own = dtype, own

    def _rounded(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._own).to(tensor.dtype)

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if (at := grid_place(op)) is not None:  # it rounds each position in pixels too
            sizes = args[at].new_tensor(args[at - 1].shape[:1:-1])
            grid = self._rounded(self._rounded(args[at] + 1) * sizes) / sizes - 1
            args = (*args[:at], grid, *args[at + 1 :])
        result = self.call_and_see_inside(op, args, kwargs)
        if op_name(op) == "_log_softmax" and result.numel():  # it rounds the sum of its powers too
            log_sum = -result.amax(args[1], keepdim=True)
            result += (log_sum - self._rounded(log_sum.exp()).log()).nan_to_num(0, 0, 0)
        for tensor in () if is_view(op) else outputs_of(op, args, kwargs, result):
            if (values := real_view(tensor, self._dtype)) is not None:
                values.copy_(values.to(self._own))
        return result


class _KernelPerturbation(Perturbation):
    """Also loses what a kernel may: to cancellation, to underflow, and in a number it is given."""

    def __init__(self, dtype: torch.dtype, seed: int, amplitude: float, precision: str) -> None:
        own = FORMATS[precision]
        grid = _GRIDS[dtype] if own.eps > _GRIDS[dtype] else 0.0
        super().__init__(dtype, seed, amplitude * own.eps, grid)
        self._eps, self._underflow = own.eps, amplitude * own.underflow
        # The wide limit is for long sums. It would hide a wrong step of 100 eps of its weight.
        self._one_rounding = np.sign(amplitude) * _NARROW_AMPLITUDE * own.eps
        self._inside = np.sign(amplitude) * _WIDE_AMPLITUDE * min(own.eps, FORMATS["float32"].eps)

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if is_view(op):
            return op(*args, **kwargs)
        if torch.Tag.pointwise in op.tags:
            args = tuple(map(self._number, args))
            kwargs = {name: self._number(value) for name, value in kwargs.items()}
        if (at := grid_place(op)) is not None:
            grid = args[at] + self._noise(args[at]).to(args[at]) * self._amount
            args = (*args[:at], grid, *args[at + 1 :])
        given = list(tensors_in(args))
        if torch.Tag.pointwise in op.tags and op._schema.is_mutable:
            given = [each.clone() for each in given]
        result = self.call_and_see_inside(op, args, kwargs)
        for tensor in outputs_of(op, args, kwargs, result):
            if (values := real_view(tensor, self._dtype)) is not None:
                self._perturb_result(
                    op, values, partial(cancels_against, op, given, tensor), tensor.is_complex()
                )
        return result

    def _perturb_result(
        self, op: Op, values: Tensor, find_terms: Callable[[], Terms | None], is_complex: bool
    ) -> None:
        amount = self._one_rounding if rounds_once(op) else self._amount
        find_terms = cache(find_terms)

        def moved(piece: Tensor, noise: Tensor) -> Tensor:
            reach = piece.abs().mul_(amount).add_(piece != 0, alpha=self._underflow)
            if terms := find_terms():
                size = terms.size[..., None] if is_complex else terms.size
                reach += size * (self._inside if terms.in_float32 else self._amount)
            return reach.nan_to_num_(0, 0, 0).mul_(noise).add_(piece)

        # The terms have the shape of the whole result.
        if may_cancel(op):
            self._move([(values, self._noise(values))], moved, zeros_stay=False)
        else:
            self._move(self._pieces(values), moved, zeros_stay=True)

    def _number(self, value: Any) -> Any:
        """A kernel may round a plain number to its own type."""
        if type(value) is not float or not 0 < abs(value) < 1e30:
            return value
        exact = torch.tensor(value, dtype=torch.float64)
        if snap(exact, self._eps) == exact:
            return value
        return value * (1 + float(self._one_rounding) / 2 * float(self._noise(exact)))
