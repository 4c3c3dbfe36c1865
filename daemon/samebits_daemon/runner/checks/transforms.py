"""The `transforms` check: torch.func's transforms, each against a loop or against autograd."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import grad, jvp, vjp, vmap

from samebits.records import Check
from samebits_daemon.runner.case.prepared_case import (
    PreparedCase,
    as_gradients,
    differentiable_once,
    gradients,
)
from samebits_daemon.runner.checks.pairs import FormPair
from samebits_daemon.torch_core.outputs import Tensors, dense

# Functions here take and give flat tuples, which is what lets the transforms be stacked.
Flat = tuple[Tensor, ...]
Function = Callable[..., Flat]

# A batch is an input and a multiple of it: that stays positive definite, or a probability.
_SECOND_ROW = 0.75


def _vjp_of(function: Function, count: int) -> Function:
    """Takes the function's `count` arguments, and then a cotangent for each of its results."""
    return lambda *given: vjp(function, *given[:count])[1](given[count:])


def _jvp_of(function: Function, count: int) -> Function:
    """Takes the function's `count` arguments, and then a tangent for each."""
    return lambda *given: jvp(function, given[:count], given[count:])[1]


def _batched(tensors: Flat) -> Flat:
    return tuple(torch.stack([tensor, tensor * _SECOND_ROW]) for tensor in tensors)


def _vmapped(function: Function, given: Flat) -> Flat:
    return tuple(vmap(function)(*_batched(given)))


def _looped(function: Function, given: Flat) -> Flat:
    rows = zip(*(batch.unbind() for batch in _batched(given)), strict=True)
    results = [function(*_copies(row)) for row in rows]
    return tuple(torch.stack(column) for column in zip(*results, strict=True))


def _copies(tensors: Flat) -> Flat:
    # Forward mode refuses an argument whose elements share memory.
    return tuple(tensor.detach().clone() for tensor in tensors)


class _Problem:
    def __init__(self, prepared: PreparedCase) -> None:
        self._prepared = prepared
        leaves = prepared.leaves()
        upstream = prepared.upstream_for(prepared.at(prepared.leaves()))
        self.inputs, self.outputs = list(leaves), list(upstream)
        self.primals = _copies(tuple(leaves.values()))
        self.cotangents = tuple(upstream.values())
        self.tangents = tuple(prepared.weights_for(leaves).values())

    def function(self, *primals: Tensor) -> Flat:
        outputs = self._prepared.at(dict(zip(self.inputs, primals, strict=True)))
        return tuple(dense(outputs[name]) for name in self.outputs)

    def by_grad(self) -> Flat:
        def loss(*primals: Tensor) -> Tensor:
            pairs = zip(self.function(*primals), self.cotangents, strict=True)
            return torch.stack([(out * weight.conj()).real.sum() for out, weight in pairs]).sum()

        return tuple(grad(loss, tuple(range(len(self.primals))))(*_copies(self.primals)))

    def backward(self, *, differentiable: bool = False) -> Function:
        """From cotangents to gradients, by plain autograd on one graph."""
        primals = (each.requires_grad_() for each in _copies(self.primals))
        leaves = dict(zip(self.inputs, primals, strict=True))
        outputs = self._prepared.at(leaves)

        def backward(*cotangents: Tensor) -> Flat:
            upstream = dict(zip(self.outputs, cotangents, strict=True))
            found = gradients(outputs, leaves, upstream, retain=True, differentiable=differentiable)
            return tuple(found.values())

        return backward

    def plain_jvp(self) -> Flat:
        traits = self._prepared.case.traits
        if not (traits and traits.irregular):
            with suppress(RuntimeError):
                if tangents := self._jvp_by_backward():
                    return tangents
        with forward_ad.dual_level():
            duals = map(forward_ad.make_dual, _copies(self.primals), _copies(self.tangents))
            parts = [forward_ad.unpack_dual(output) for output in self.function(*duals)]
            return tuple(torch.zeros_like(p) if t is None else t for p, t in parts)

    def _jvp_by_backward(self) -> Flat:
        """By differentiating the backward pass, which shares no formula with forward mode."""
        weights = tuple(each.requires_grad_() for each in _copies(self.cotangents))
        found = dict(zip(self.inputs, self.backward(differentiable=True)(*weights), strict=True))
        if differentiable_once(found) or not all(each.requires_grad for each in found.values()):
            return ()
        tangents = dict(zip(self.inputs, self.tangents, strict=True))
        leaves = dict(zip(self.outputs, weights, strict=True))
        return tuple(gradients(found, leaves, tangents).values())


def pairs(prepared: PreparedCase) -> list[FormPair]:
    prepared.require_eager(Check.TRANSFORMS)
    problem = _Problem(prepared)
    f, x, v, t = problem.function, problem.primals, problem.cotangents, problem.tangents
    f_vjp, f_jvp = _vjp_of(f, len(x)), _jvp_of(f, len(x))
    f_vjp_vjp, f_vjp_jvp = _vjp_of(f_vjp, len(x + v)), _jvp_of(f_vjp, len(x + v))
    outputs = problem.outputs
    gradients_ = list(as_gradients(dict(zip(problem.inputs, x, strict=True))))
    tangents = [f"tangent of {name}" for name in outputs]

    def pair(name: str, labels: Sequence[str], *sides: Callable[[], Flat]) -> FormPair:
        def labelled(side: Callable[[], Flat]) -> Tensors:
            return {f"{name}'s {label}": t for label, t in zip(labels, side(), strict=True)}

        return FormPair(name, partial(labelled, sides[0]), partial(labelled, sides[1]))

    def mapped(name: str, labels: Sequence[str], function: Function, given: Flat) -> FormPair:
        sides = (partial(apply, function, given) for apply in (_vmapped, _looped))
        return pair(name, labels, *sides)

    def autograd() -> Flat:
        return problem.backward()(*_copies(v))

    return [
        pair("grad", gradients_, problem.by_grad, autograd),
        pair("vjp", gradients_, lambda: f_vjp(*_copies(x + v)), autograd),
        pair("jvp", tangents, lambda: f_jvp(*_copies(x + t)), problem.plain_jvp),
        mapped("vmap", outputs, f, x),
        mapped("vmap_vjp", gradients_, f_vjp, x + v),
        mapped("vmap_jvp", tangents, f_jvp, x + t),
        mapped("vmap_vjp_vjp", gradients_ + tangents, f_vjp_vjp, x + v + t),
        mapped("vmap_jvp_vjp", gradients_, f_vjp_jvp, x + v + t + v),
        pair(
            "vmap_autograd",
            gradients_,
            lambda: _vmapped(problem.backward(), v),
            lambda: _looped(problem.backward(), v),
        ),
    ]
