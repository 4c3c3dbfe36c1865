"""Compares a float64 function's gradients with finite differences, along random directions.

It takes a few calls, and builds no Jacobian. The tolerance is relative to the
gradient's norm, which is also the size of its projection on a random direction. So a wrong gradient
fails however large the input is. The fast mode of torch's gradcheck widens its tolerance with the
number of elements, and so passes wrong gradients of large inputs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from samebits_daemon.torch_core.autograd import gradients
from samebits_daemon.torch_core.checks.stopped import with_stops_held
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.outputs import Function, Tensors, on_host

Uniform = Callable[[tuple[int, ...]], Tensor]  # draws float64 numbers from -1 to 1, on the CPU

_TOLERANCE = 1e-4
# Relative to each element. Smaller steps cross fewer kinks, and larger ones have less noise.
_STEPS = (1e-6, 1e-7, 1e-8, 1e-5, 1e-4)
_CONCLUSIVE = 100  # a failure must be this many times the uncertainty of the differences
_ROUNDING = 1e-11  # what float64 leaves of a zero gradient, from terms of ordinary size
_NEGLIGIBLE = 1e-7  # a gradient this small beside the outputs is zero, up to rounding
_FEW_INPUTS = 8  # more than these are first moved together


@dataclass(frozen=True)
class _Trial:
    analytical: float
    numerical: float
    scale: float  # the size that either is expected to have
    doubt: float  # how far the two one-sided differences are apart, plus their resolution


@dataclass(frozen=True)
class GradientMismatch:
    input: str
    analytical: float
    numerical: float
    allowed: float


def torch_uniform() -> Uniform:
    generator = torch.Generator().manual_seed(0)
    return lambda shape: torch.rand(shape, dtype=torch.float64, generator=generator) * 2 - 1


class Gradcheck:
    """Checks the gradients of `function` at the point that `leaves` returns.

    `upstream_for` takes the outputs, and returns a gradient for each. If `function` is compiled,
    `eager` is the same function without torch.compile. `new_uniform` makes the source of random
    directions, and `describe` puts an exception into words.
    """

    def __init__(
        self,
        function: Function,
        leaves: Callable[[], Tensors],
        upstream_for: Function,
        eager: Function | None = None,
        new_uniform: Callable[[], Uniform] = torch_uniform,
        describe: Callable[[Exception], str] = repr,
    ) -> None:
        self.function, self.eager, self.leaves = function, eager or function, leaves
        self.upstream_for, self.new_uniform, self.describe = upstream_for, new_uniform, describe

    def mismatch(self, irregular: Mapping[str, str], only: str = "") -> GradientMismatch | None:
        """The first wrong gradient. Raises UnsupportedError if finite differences cannot tell.

        `irregular` names the inputs for which a mismatch proves nothing, each with the reason.
        If `only` names an input, no other is checked.
        """
        failures = list[GradientMismatch | UnsupportedError]()
        for form in self._forms():
            try:
                if (found := _Comparison(self, form).first_mismatch(irregular, only)) is None:
                    return None
                failures.append(found)
            except UnsupportedError as error:
                failures.append(error)
        failure = failures[:2][-1]  # from the first form with fixed values, if there is one
        if isinstance(failure, UnsupportedError):
            raise failure
        return failure

    def _forms(self) -> Iterator[Function]:
        """The function itself, and then with the values behind `detach()` kept fixed."""
        yield self.function
        yield from with_stops_held(self.eager, self.leaves)  # modes do not see into compiled code


class _Comparison:
    """Compares the gradients with the finite differences of one form of the function."""

    def __init__(self, check: Gradcheck, differenced: Function) -> None:
        self._differenced, self._describe = differenced, check.describe
        self._point = {name: leaf.detach().clone() for name, leaf in check.leaves().items()}
        self._uniform, self._new_uniform = check.new_uniform(), check.new_uniform

        self._moved: Tensors = {}

        fresh = {name: leaf.clone().requires_grad_() for name, leaf in self._point.items()}
        outputs = self._call(check.function, fresh)
        # An output element that is not finite has no derivative to compare.
        upstream = {
            name: weights * on_host(outputs[name]).isfinite().to(weights.device)
            for name, weights in check.upstream_for(outputs).items()
        }
        self._outputs = list(upstream)
        self._weights = _flat(upstream.values())
        self._base = _flat(outputs[name] for name in upstream)
        self._gradients = gradients(outputs, fresh, upstream)
        self._size = float((self._weights * self._base).nan_to_num(0, 0, 0).norm())
        self._negligible = _NEGLIGIBLE * max(self._size, float(self._weights.norm()))

    def first_mismatch(self, irregular: Mapping[str, str], only: str) -> GradientMismatch | None:
        undecided = []
        names = [n for n, leaf in self._point.items() if leaf.numel() and only in ("", n)]
        regular = [name for name in names if name not in irregular]
        if len(regular) > _FEW_INPUTS:
            names = [*self._not_right_together(regular), *(n for n in names if n in irregular)]
        for name in names:
            try:
                if (found := self._mismatch_of(name)) and name in irregular:
                    raise UnsupportedError(
                        f"{name} cannot be compared with finite differences: {irregular[name]}"
                    )
                if found:
                    return found
            except UnsupportedError as error:
                undecided.append(error)
        if undecided and len(regular) > _FEW_INPUTS:
            right = len({*names, *regular}) - len(undecided)
            raise UnsupportedError(f"{right} gradients are right, but {undecided[0]}")
        if undecided:
            raise undecided[0]
        return None

    def _not_right_together(self, names: list[str]) -> Iterator[str]:
        """Moves all of a model's weights at once, and halves the group for as long as that fails.

        Each direction is shortened until its weight has the same effect as the weakest in the
        group. So a wrong gradient is as plain in the group as it would be alone.
        """
        uniform = self._new_uniform()
        directions = {n: self._direction(on_host(self._point[n]), uniform) for n in names}
        sums, sizes = {}, {}
        for name, direction in directions.items():
            terms = _flat([self._gradients[name]]) * _flat([direction])
            sums[name], sizes[name] = float(terms.sum()), float(terms.norm())

        def are_right(group: list[str], step: float) -> bool:
            least = min(sizes[name] for name in group)
            are_zero = least <= self._negligible
            shares = {name: 1 if are_zero else least / sizes[name] for name in group}
            central, doubt = self._difference(directions, shares, step)
            gap = abs(sum(sums[n] * share for n, share in shares.items()) - float(central.sum()))
            if are_zero:  # as for the bias of an attention's keys
                return float(central.norm()) <= self._negligible and gap <= 10 * doubt
            return gap <= _TOLERANCE * least

        def in_doubt(group: list[str]) -> Iterator[str]:
            if len(group) < 2:
                yield from group
                return
            with suppress(UnsupportedError):  # one input's direction may leave the domain
                if any(are_right(group, step) for step in _STEPS[:3]):
                    return
            yield from in_doubt(group[len(group) // 2 :])
            yield from in_doubt(group[: len(group) // 2])

        finite = sorted((n for n in names if math.isfinite(sizes[n])), key=sizes.__getitem__)
        yield from (name for name in names if name not in finite)
        yield from in_doubt([name for name in finite if sizes[name] <= self._negligible])
        yield from in_doubt([name for name in finite if sizes[name] > self._negligible])

    def _mismatch_of(self, name: str) -> GradientMismatch | None:
        failures = []
        for step in _STEPS:
            direction = self._direction(on_host(self._point[name]), self._uniform)
            trial = self._trial(name, direction, step)
            gap, allowed = abs(trial.analytical - trial.numerical), _TOLERANCE * trial.scale
            if gap <= max(allowed, _ROUNDING * float(self._weights.norm())):
                return None
            # Noise and poles can look smooth at one step size, but not the same at another.
            other = self._trial(name, direction, math.e * step)
            doubt = trial.doubt + abs(trial.numerical - other.numerical)
            if trial.scale <= self._negligible and gap <= 10 * doubt:
                return None
            # A NaN gradient is wrong wherever the finite differences are reliable.
            if (trial.scale if math.isnan(gap) else gap) >= _CONCLUSIVE * doubt:
                failures.append(GradientMismatch(name, trial.analytical, trial.numerical, allowed))
            if len(failures) >= 2 + (trial.scale <= self._negligible):
                return failures[0]
        raise UnsupportedError(
            f"{name} sits on a kink or a pole: its two one-sided differences disagree"
        )

    def _trial(self, name: str, direction: Tensor, step: float) -> _Trial:
        central, doubt = self._difference({name: direction}, {name: 1}, step)
        terms = _flat([self._gradients[name]]) * _flat([direction])
        sizes = [float(part.nan_to_num(0, 0, 0).norm()) for part in (terms, central)]
        if not (terms.isfinite().all() or self._base.isfinite().all()):
            doubt = math.inf  # a NaN gradient may have spread from an output that was left out
        return _Trial(float(terms.sum()), float(central.sum()), max(sizes), doubt)

    def _difference(
        self, directions: Tensors, shares: Mapping[str, float], step: float
    ) -> tuple[Tensor, float]:
        """Each weighted output element's central difference, and the doubt about their sum."""
        ahead, behind = (self._slopes(directions, shares, each) for each in (step, -step))
        bend, resolution = ahead - behind, 2.0**-52 * self._size / step
        return (ahead + behind) / 2, float(bend.norm() + bend.sum().abs()) + resolution

    def _slopes(self, directions: Tensors, shares: Mapping[str, float], step: float) -> Tensor:
        """Each weighted output element's one-sided difference."""
        # The memory is reused, since allocating a model's weights takes longer than running it.
        self._moved = self._moved or {name: leaf.clone() for name, leaf in self._point.items()}
        for name, leaf in self._moved.items():
            if name in shares:
                shift = directions[name].to(leaf.device)
                torch.mul(shift, step * shares[name], out=leaf).add_(self._point[name])
            else:
                leaf.copy_(self._point[name])
        leaves = {name: leaf.detach().requires_grad_() for name, leaf in self._moved.items()}
        outputs = self._call(self._differenced, leaves)
        values = _flat(outputs[each] for each in self._outputs)
        if values.shape != self._base.shape:
            return torch.full_like(self._base, math.nan)
        return torch.where(self._base.isfinite(), (values - self._base) * self._weights / step, 0)

    def _direction(self, point: Tensor, uniform: Uniform) -> Tensor:
        """Random, and in proportion to each element, so that a step stays on its side of zero."""
        size = point.abs().nan_to_num(0, 0, 0)
        size = size.clamp_min(0.01 * float(size.mean()) if size.any() else 1.0)
        noise = uniform((*point.shape, 2))
        direction = size * (torch.view_as_complex(noise) if point.is_complex() else noise[..., 0])
        # Cholesky and eigh read one triangle, and their gradients assume that the other follows.
        square = point.dim() >= 2 and point.shape[-1] == point.shape[-2] > 1
        if square and torch.allclose(point, point.mH, rtol=1e-5, atol=1e-5 * float(size.max())):
            direction = (direction + direction.mH) / 2
        return direction * point.isfinite()

    def _call(self, function: Function, leaves: Tensors) -> Tensors:
        try:
            return function(leaves)
        except (RuntimeError, ValueError) as error:
            if isinstance(error, DEVICE_ERRORS):
                raise
            reason = self._describe(error)
            raise UnsupportedError(f"it does not run on a perturbed input: {reason}") from error


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    hosted = [on_host(tensor) for tensor in tensors]
    return torch.cat([(torch.view_as_real(t) if t.is_complex() else t).flatten() for t in hosted])
