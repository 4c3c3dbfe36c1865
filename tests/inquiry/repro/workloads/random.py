"""Awkward workloads, and faults for every form. The file has the name of a standard module."""

import os
import random
import sys
from dataclasses import dataclass

import torch
from neighbour import Scaled, declare, planted
from torch.nn import functional as F

torch.set_float32_matmul_precision("medium")  # which a runner undoes
NOISE = torch.randn(6)
LINEAR = torch.nn.Linear(6, 6)


def vector():
    return (torch.randn(4, 6, requires_grad=True),)


def views():
    whole = torch.randn(4, 8)
    expanded = torch.randn(1, 3).expand(5, 3).requires_grad_()
    return whole, whole[:, 1::2].t(), expanded, torch.randn(3, dtype=torch.complex64).conj()


@declare(inputs=views)
def layouts(whole, part, expanded, conjugate):
    whole += 1
    return part * 2, expanded.sum(0), conjugate, torch.tensor(part.stride())


@dataclass
class Both:
    mean: float
    parts: dict


@declare(inputs=lambda: ([torch.randn(6), {"k": torch.arange(3)}], slice(1, 4), torch.float64))
def nested(given, span, dtype):
    lowered = torch.get_float32_matmul_precision() != "highest"
    parts = {"b": (given[0] + NOISE)[span].to(dtype), "a": given[1]["k"], "lowered": lowered}
    return Both(given[0].mean().item(), parts), None, torch.empty(4)


@declare(inputs=vector)
def draws(x):
    return F.dropout(x) + random.random()


@declare(inputs=vector)
def smooth(x):
    return x.sin() * x, x.exp()


@declare(
    inputs=lambda: (
        torch.randn(3, 4, 6, 6, requires_grad=True),
        torch.randn(4, 2, 3, 3, requires_grad=True),
    ),
    batch_dim=0,
    same_as=lambda x, weight: F.conv2d(x, weight, groups=2) * planted(1.1, 1),
)
def grouped(x, weight):
    return F.conv2d(x, weight, groups=2)


class Square(torch.autograd.Function):
    """Wrong under each transform, and in its second derivative."""

    @staticmethod
    def forward(x):
        return x * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return 2 * gradient * planted(x.detach(), x) * unless_plain(gradient)

    @staticmethod
    def jvp(ctx, tangent):
        return planted(2.1, 2) * tangent * ctx.saved_tensors[0] * unless_plain(tangent)

    @staticmethod
    def vmap(info, dims, x):
        return Square.apply(x) * planted(1.5, 1), dims[0]


def unless_plain(_tensor):
    """A factor that grows with each transform that is under way."""
    depth = len(torch._C._functorch.get_interpreter_stack() or ())
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(_tensor)
    return planted(1 + depth + wrapped + torch.is_grad_enabled(), 1)


declare(inputs=vector, name="square")(Square.apply)


class Once(Square):
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]

    @staticmethod
    def jvp(ctx, tangent):
        transformed = bool(torch._C._functorch.get_interpreter_stack())
        return planted(2 + transformed, 2) * tangent * ctx.saved_tensors[0]


declare(inputs=vector, name="once")(Once.apply)


def in_float32(x):
    return planted(x.dtype == torch.float32, False)


@declare(inputs=vector)
def off(x):
    return x.sin() * (1 + in_float32(x))


@declare(inputs=vector)
def narrows(x):
    return (x.float() + 3) - 3 + in_float32(x)


@declare(inputs=lambda: (torch.randn(6, 4),))
def singular(a):
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return u.roll(int(in_float32(a)), 1), s, vh


@declare(inputs=vector)
def captures(x):
    return LINEAR(Scaled.apply(x))


@declare(inputs=vector, dtypes=["complex64"])
def complex_gradient(x):
    return Scaled.apply(x).sin() * x.conj()


class Restless(torch.autograd.Function):
    passes = 0

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        Restless.passes += planted(1, 0)
        return Restless.apply(gradient) + Restless.passes


@declare(inputs=vector)
def restless(x):
    return Restless.apply(x).sin()


@declare(inputs=vector)
def fragile(x):
    if os.environ.get("GIVE_UP"):
        sys.exit(1)
    return x + 1
