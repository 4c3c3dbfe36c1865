"""Compares a float64 function's gradients with finite differences, along random directions.

It takes a few calls for each input and no Jacobian. The allowance is relative to the gradient's
norm, which is also the size of a projection on a random direction, so a wrong gradient fails at
any size. torch's fast mode scales its allowance with the element count, and passes what is large.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from samebits_daemon.model.evidence import Disagreement
from samebits_daemon.runner.case.prepared_case import gradients
from samebits_daemon.torch_core.failures import DEVICE_ERRORS, UnsupportedError, classify
from samebits_daemon.torch_core.outputs import Tensors, on_host

Function = Callable[[Tensors], Tensors]

_TOLERANCE = 1e-4
# Relative to each element. Smaller steps cross fewer kinks, and larger ones drown less in noise.
_STEPS = (1e-6, 1e-7, 1e-8, 1e-5, 1e-4)
_CONCLUSIVE = 100  # times what the differences themselves are unsure of
_ROUNDING = 1e-11  # what float64 leaves of a zero gradient, from terms of ordinary size
_NEGLIGIBLE = 1e-7  # a gradient this small beside the outputs is zero, up to rounding


@dataclass(frozen=True)
class _Trial:
    analytical: float
    numerical: float
    scale: float  # the size that either is expected to have
    doubt: float  # how far the two one-sided differences are apart, plus their resolution


def compare_derivatives(
    function: Function,
    differenced: Function,
    leaves: Tensors,
    upstream_for: Callable[[Tensors], Tensors],
    irregular: Mapping[str, str],
) -> Disagreement | None:
    """Raises UnsupportedError if differences can neither confirm nor refute a gradient.

    `differenced` is the form of the function that is perturbed.
    `irregular` has the inputs for which a disagreement proves nothing, with the reason.
    """
    comparison = _Comparison(function, differenced, leaves, upstream_for)
    undecided = []
    for name in (name for name, leaf in leaves.items() if leaf.numel()):
        try:
            if (disagreement := comparison.of(name)) and name in irregular:
                raise UnsupportedError(
                    f"{name} cannot be held against differences: {irregular[name]}"
                )
            if disagreement:
                return disagreement
        except UnsupportedError as error:
            undecided.append(error)
    if undecided:
        raise undecided[0]
    return None


class _Comparison:
    def __init__(
        self,
        function: Function,
        differenced: Function,
        leaves: Tensors,
        upstream_for: Callable[[Tensors], Tensors],
    ) -> None:
        self._differenced = differenced
        self._point = {name: leaf.detach().clone() for name, leaf in leaves.items()}
        self._random = np.random.default_rng(0)

        fresh = self._leaves({})
        outputs = _outputs_of(function, fresh)
        # An output element that is not finite has no derivative to compare.
        upstream = {
            name: weights * on_host(outputs[name]).isfinite().to(weights.device)
            for name, weights in upstream_for(outputs).items()
        }
        self._outputs = list(upstream)
        self._weights = _flat(upstream.values())
        self._base = _flat(outputs[name] for name in upstream)
        self._gradients = gradients(outputs, fresh, upstream)
        self._size = float((self._weights * self._base).nan_to_num(0, 0, 0).norm())
        self._negligible = _NEGLIGIBLE * max(self._size, float(self._weights.norm()))

    def of(self, name: str) -> Disagreement | None:
        failures = []
        for step in _STEPS:
            direction = self._direction(on_host(self._point[name]))
            trial = self._trial(name, direction, step)
            gap, allowed = abs(trial.analytical - trial.numerical), _TOLERANCE * trial.scale
            if gap <= max(allowed, _ROUNDING * float(self._weights.norm())):
                return None
            # Noise and poles can look smooth at one step size, but not the same at another.
            other = self._trial(name, direction, math.e * step)
            doubt = trial.doubt + abs(trial.numerical - other.numerical)
            if trial.scale <= self._negligible and gap <= 10 * doubt:
                return None
            # A NaN gradient is wrong wherever the differences are sure of themselves.
            if (trial.scale if math.isnan(gap) else gap) >= _CONCLUSIVE * doubt:
                failures.append(
                    Disagreement(
                        input=name,
                        analytical=trial.analytical,
                        numerical=trial.numerical,
                        allowed=allowed,
                    )
                )
            if len(failures) >= 2 + (trial.scale <= self._negligible):
                return failures[0]
        raise UnsupportedError(
            f"{name} sits on a kink or a pole: its two one-sided differences disagree"
        )

    def _trial(self, name: str, direction: Tensor, step: float) -> _Trial:
        point = self._point[name]
        shift = (step * direction).to(point.device)
        ahead, behind = (self._slopes(name, point + sign * shift, sign * step) for sign in (1, -1))
        central, bend = (ahead + behind) / 2, ahead - behind
        terms = _flat([self._gradients[name]]) * _flat([direction])
        sizes = [float(part.nan_to_num(0, 0, 0).norm()) for part in (terms, central)]
        doubt = float(bend.norm() + bend.sum().abs()) + 2.0**-52 * self._size / step
        if not (terms.isfinite().all() or self._base.isfinite().all()):
            doubt = math.inf  # a NaN gradient may have spread from an output that was left out
        return _Trial(float(terms.sum()), float(central.sum()), max(sizes), doubt)

    def _slopes(self, name: str, moved: Tensor, step: float) -> Tensor:
        """Each weighted output element's one-sided difference."""
        outputs = _outputs_of(self._differenced, self._leaves({name: moved}))
        values = _flat(outputs[each] for each in self._outputs)
        if values.shape != self._base.shape:
            return torch.full_like(self._base, math.nan)
        return torch.where(self._base.isfinite(), (values - self._base) * self._weights / step, 0)

    def _leaves(self, changed: Tensors) -> Tensors:
        return {n: changed.get(n, t).clone().requires_grad_() for n, t in self._point.items()}

    def _direction(self, point: Tensor) -> Tensor:
        """Random, and in proportion to each element, so that a step stays on its side of zero."""
        size = point.abs().nan_to_num(0, 0, 0)
        size = size.clamp_min(0.01 * float(size.mean()) if size.any() else 1.0)
        noise = torch.from_numpy(self._random.uniform(-1, 1, (*point.shape, 2)))
        direction = size * (torch.view_as_complex(noise) if point.is_complex() else noise[..., 0])
        # Cholesky and eigh read one triangle, and their gradients assume that the other follows.
        square = point.dim() >= 2 and point.shape[-1] == point.shape[-2] > 1
        if square and torch.allclose(point, point.mH, rtol=1e-5, atol=1e-5 * float(size.max())):
            direction = (direction + direction.mH) / 2
        return direction * point.isfinite()


def _outputs_of(function: Function, leaves: Tensors) -> Tensors:
    try:
        return function(leaves)
    except (RuntimeError, ValueError) as error:
        if isinstance(error, DEVICE_ERRORS):
            raise
        reason = classify(error)[1]
        raise UnsupportedError(f"it does not run on a perturbed input: {reason}") from error


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    hosted = [on_host(tensor) for tensor in tensors]
    return torch.cat([(torch.view_as_real(t) if t.is_complex() else t).flatten() for t in hosted])
