"""How far rounding alone can move a reference.

Rounding moves a result smoothly, which is the floor, and it can flip a discrete choice such as a
`relu`, a `max` or a cast. The two are measured apart, since a flip must never widen the floor.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.outputs import infinities_name, size_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.reference.float64 import reference
from samebits_daemon.runner.reference.perturbations import WHOLE, Perturbation, WorstRounding
from samebits_daemon.runner.reference.wide_weights import PIECE
from samebits_daemon.torch_core.outputs import Tensors, inexact, on_host
from samebits_daemon.torch_core.widening import widen

Run = Callable[[], Tensors]

_TRIES = 3
# By the reference's type: a perturbation far below the case's eps, and a grid far below that.
_TINY = {torch.float64: (2.0**-32, 2.0**-44), torch.float32: (2.0**-16, 2.0**-21)}
# A kernel's own error, in eps of the type that it accumulates in, times its typical result.
_KERNEL_ERROR = 8
_NOISY = 16
_REPEATS_WITHIN = 2.0**-36  # far above what another order of float64 sums can change
# A perturbation can take a value out of an op's domain. Such a try is ignored.
OUT_OF_DOMAIN = (RuntimeError, ValueError, IndexError)


def floors(prepared: PreparedCase, check: Check, dtype: torch.dtype) -> dict[str, float]:
    """For a floating-point output the largest movement; for another, how many elements moved."""
    eps = _eps(prepared, check)
    run = partial(reference, prepared, check, dtype)

    found: dict[str, float] = {}
    discrete: set[str] = set()
    for seed in range(_TRIES):
        with suppress(*OUT_OF_DOMAIN):
            perturbed = partial(_perturbed, run, dtype, seed, _TINY[dtype][1])
            for name, floor in _along(perturbed, eps, dtype, discrete).items():
                found[name] = max(found.get(name, 0.0), floor if math.isfinite(floor) else 0.0)
    if discrete:
        counts = _movements(run, _free_tries(run, dtype, eps))
        found |= {name: counts.get(name, 0.0) for name in discrete}
    return found | dict.fromkeys(_unrepeatable(prepared, run, run), 0.0)


def _unrepeatable(prepared: PreparedCase, first: Run, again: Run) -> list[str]:
    """The outputs that move with no perturbation, as by a clock. That movement is not rounding."""
    if not prepared.workload.is_users:
        return []
    first = cache(first)
    return [
        name
        for name, moved in _movements(first, [again]).items()
        if moved and moved > _REPEATS_WITHIN * max(_largest(first()[name]), prepared.inputs.largest)
    ]


def _perturbed(
    run: Callable[..., Tensors], dtype: torch.dtype, seed: int, grid: float, amount: float
) -> Tensors:
    perturbation = Perturbation(dtype, seed, amount, grid)
    return run(perturbation.input, perturbation)


def _free_tries(run: Callable[..., Tensors], dtype: torch.dtype, eps: float) -> list[Run]:
    """Runs that perturb every op and input by a whole eps, so that discrete choices can flip."""
    return [partial(_perturbed, run, dtype, seed, 0.0, eps) for seed in range(_TRIES)]


def _along(
    perturbed: Callable[[float], Tensors], eps: float, dtype: torch.dtype, discrete: set[str]
) -> dict[str, float]:
    """The floors along one direction. Outputs that are not floating-point go into `discrete`.

    Both perturbations are far too small to flip a choice, and they break exact ties the same way.
    The movement between them, scaled up, is that of a perturbation by eps.
    """
    tiny = _TINY[dtype][0]
    once, twice = perturbed(tiny), perturbed(2 * tiny)
    thrice = cache(partial(perturbed, 3 * tiny))
    discrete.update(name for name, output in once.items() if not inexact(output))
    found = {}
    for name in once.keys() - discrete:
        step = _movement(once[name], twice.get(name))
        found[name] = step * eps / tiny
        if 0 < step < math.inf and _largest(once[name]) <= _NOISY * step:
            # It may be a true zero that a kernel reaches by cancelling, such as the gradient of a
            # norm over one element. Then its movement is not linear in the perturbation. It is the
            # reference's own rounding error, and the case's dtype will show as many of its own eps.
            bend = _movement(2 * twice[name] - once[name], thrice().get(name))
            if step <= _NOISY * bend < math.inf:
                found[name] = max(step, bend) * eps / torch.finfo(dtype).eps
    return found


def flips(
    prepared: PreparedCase, check: Check, dtype: torch.dtype, lowered_to: str
) -> dict[str, float]:
    """The movement when every computed value is rounded. The inputs are exact, and stay so."""
    eps = _eps(prepared, check)
    kernel_error = _KERNEL_ERROR * min(eps, FORMATS["float32"].eps)
    if lowered_to:  # such a kernel rounds its operands as well
        eps = kernel_error = FORMATS[lowered_to].eps
    # Each pattern goes both ways, so whatever is within reach of flipping flips in one of them.
    rounders = [
        WorstRounding(dtype, seed, sign, eps, kernel_error) for seed in range(2) for sign in (1, -1)
    ]
    run = partial(reference, prepared, check, dtype)
    tries = (partial(run, perturbation=rounder) for rounder in rounders)
    plain = cache(run)
    counts: dict[str, float] = {}
    moved = _movements(plain, (partial(_counting, plain, each, counts) for each in tries))
    results = {name: on_host(plain()[name]) for name in moved if inexact(plain()[name])}

    # Whole numbers in a floating-point type, such as a histogram's counts, are integers too.
    if whole := [name for name, t in results.items() if t.is_floating_point() and _is_whole(t)]:
        freely = _movements(plain, _free_tries(run, dtype, eps))
        moved |= {name: max(moved[name], freely.get(name, 0.0)) for name in whole}
    # A result of all zeros has no size to measure by, so the size of the inputs is used.
    zero = [name for name, result in results.items() if not result.any()]
    moved |= {name: max(moved[name], eps * prepared.inputs.largest) for name in zero}
    return moved | counts | dict.fromkeys(_unrepeatable(prepared, plain, run), 0.0)


def _counting(plain: Run, run: Run, counts: dict[str, float]) -> Tensors:
    """Runs it, and notes what a flipped mask does to each output: to its size, or its `-inf`."""
    moved = run()
    for name in moved.keys() & plain().keys():
        one, other = plain()[name], moved[name]
        if one.shape != other.shape:
            key, count = size_name(name), abs(one.numel() - other.numel())
        else:
            key, count = (
                infinities_name(name),
                int((on_host(one).isinf() != on_host(other).isinf()).sum()),
            )
        if count:
            counts[key] = max(counts.get(key, 0.0), float(count))
    return moved


def _is_whole(tensor: Tensor) -> bool:
    return bool(tensor.any()) and torch.equal(tensor, tensor.round())


def _eps(prepared: PreparedCase, check: Check) -> float:
    return FORMATS[prepared.case.computes_in(check)].eps


def _movements(plain: Run, tries: Iterable[Run]) -> dict[str, float]:
    largest: dict[str, float] = {}
    unmoved = cache(plain)
    for run in tries:
        with suppress(*OUT_OF_DOMAIN):
            moved = run()
            for name, tensor in unmoved().items():
                largest[name] = max(largest.get(name, 0.0), _movement(tensor, moved.get(name)))
    return largest


def _largest(tensor: Tensor) -> float:
    return _movement(tensor, torch.zeros((), dtype=tensor.dtype).expand(tensor.shape))


def _movement(one: Tensor, other: Tensor | None) -> float:
    if other is None or one.shape != other.shape:
        return math.inf
    one, other = on_host(one), on_host(other)
    if not inexact(one):
        return float((one != other).sum())
    if one.numel() > WHOLE:
        rows = max(1, PIECE * len(one) // one.numel())
        if len(one) > rows:
            return max(map(_movement, one.split(rows), other.split(rows)))
    return float((widen(one) - widen(other)).abs().nan_to_num(0, 0).max()) if one.numel() else 0.0
