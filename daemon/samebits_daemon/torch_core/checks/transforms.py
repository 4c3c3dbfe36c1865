"""torch.func's transforms, each with a plain way to compute the same values.

Each side of a comparison takes a function `f`, its arguments `x`, a cotangent for each of its
results `v`, and a tangent for each of its arguments `u`. All are flat tuples, so that transforms
can be stacked.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits_daemon.torch_core.autograd import differentiable_once, gradients
from samebits_daemon.torch_core.outputs import Function, dense

Flat = tuple[Tensor, ...]
FlatFunction = Callable[..., Flat]
Side = Callable[[FlatFunction, Flat, Flat, Flat], Flat]
Call = tuple[FlatFunction, Flat]  # a function, and its arguments for one row of a batch
CallMaker = Callable[[FlatFunction, Flat, Flat, Flat], Call]


def flattened(function: Function, inputs: list[str], outputs: list[str]) -> FlatFunction:
    """Turns a function of named tensors into one that takes and returns tuples."""

    def f(*x: Tensor) -> Flat:
        found = function(dict(zip(inputs, x, strict=True)))
        return tuple(dense(found[name]) for name in outputs)

    return f


def copies(tensors: Iterable[Tensor]) -> Flat:
    # Forward mode refuses an argument whose elements share memory.
    return tuple(tensor.detach().clone() for tensor in tensors)


def vjp_of(f: FlatFunction, count: int) -> FlatFunction:
    """The result takes the `count` arguments of `f`, and then a cotangent for each output."""
    return lambda *given: torch.func.vjp(f, *given[:count])[1](given[count:])


def jvp_of(f: FlatFunction, count: int) -> FlatFunction:
    """The result takes the `count` arguments of `f`, and then a tangent for each."""
    return lambda *given: torch.func.jvp(f, given[:count], given[count:])[1]


def autograd_of(f: FlatFunction, x: Flat, create_graph: bool = False) -> FlatFunction:
    """The result takes cotangents and returns gradients, by plain autograd on one graph."""
    leaves = {index: each.requires_grad_() for index, each in enumerate(copies(x))}
    outputs = dict(enumerate(f(*leaves.values())))
    backward = partial(gradients, outputs, leaves, retain_graph=True, create_graph=create_graph)
    return lambda *v: tuple(backward(dict(enumerate(v))).values())


def by_grad(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    def loss(*given: Tensor) -> Tensor:
        pairs = zip(f(*given), v, strict=True)
        return torch.stack([(out * weight.conj()).real.sum() for out, weight in pairs]).sum()

    return tuple(torch.func.grad(loss, tuple(range(len(x))))(*copies(x)))


def by_vjp(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    return vjp_of(f, len(x))(*copies(x + v))


def by_autograd(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    return autograd_of(f, x)(*copies(v))


def by_jvp(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    return jvp_of(f, len(x))(*copies(x + u))


def by_double_backward(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    """A jvp that shares no formula with forward mode, if the backward pass is differentiable."""
    with suppress(RuntimeError):
        weights = [each.requires_grad_() for each in copies(v)]
        found = autograd_of(f, x, create_graph=True)(*weights)
        if not differentiable_once(found) and all(each.requires_grad for each in found):
            return tuple(gradients(*(dict(enumerate(of)) for of in (found, weights, u))).values())
    return by_dual_numbers(f, x, v, u)


def by_dual_numbers(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    with forward_ad.dual_level():
        outputs = f(*map(forward_ad.make_dual, copies(x), copies(u)))
        parts = [forward_ad.unpack_dual(output) for output in outputs]
        return tuple(torch.zeros_like(p) if t is None else t for p, t in parts)


def two_rows(tensors: Flat) -> Flat:
    """The second row is a multiple of the first, so it stays positive definite or a probability."""
    return tuple(torch.stack([tensor, tensor * 0.75]) for tensor in tensors)


def by_vmap(make_call: CallMaker, f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    function, given = make_call(f, x, v, u)
    return tuple(torch.func.vmap(function)(*two_rows(given)))


def by_loop(make_call: CallMaker, f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    function, given = make_call(f, x, v, u)
    rows = zip(*(batch.unbind() for batch in two_rows(given)), strict=True)
    results = [function(*copies(row)) for row in rows]
    return tuple(torch.stack(column) for column in zip(*results, strict=True))


def by_one_row(row: int, make_call: CallMaker, f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Flat:
    function, given = make_call(f, x, v, u)
    return function(*copies(batch[row] for batch in two_rows(given)))


def forward_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return f, x


def vjp_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return vjp_of(f, len(x)), x + v


def jvp_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return jvp_of(f, len(x)), x + u


def vjp_vjp_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return vjp_of(vjp_of(f, len(x)), len(x + v)), x + v + u


def jvp_vjp_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return jvp_of(vjp_of(f, len(x)), len(x + v)), x + v + u + v


def autograd_call(f: FlatFunction, x: Flat, v: Flat, u: Flat) -> Call:
    return autograd_of(f, x), v


def transform_sides(irregular: bool) -> dict[str, tuple[Side, Side]]:
    """Each transform by name, with the plain form that it is compared with.

    `irregular` says that the backward pass is known not to be the derivative.
    """
    mapped = {
        "vmap": forward_call,
        "vmap_vjp": vjp_call,
        "vmap_jvp": jvp_call,
        "vmap_vjp_vjp": vjp_vjp_call,
        "vmap_jvp_vjp": jvp_vjp_call,
        "vmap_autograd": autograd_call,
    }
    return {
        "grad": (by_grad, by_autograd),
        "vjp": (by_vjp, by_autograd),
        "jvp": (by_jvp, by_dual_numbers if irregular else by_double_backward),
        **{name: (partial(by_vmap, of), partial(by_loop, of)) for name, of in mapped.items()},
    }
