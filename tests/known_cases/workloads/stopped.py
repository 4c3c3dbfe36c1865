"""Gradients that are stopped on purpose, each alone and beside a wrong gradient."""

import itertools

import torch
from seeded import normal

import samebits

ALL = ["float32", "bfloat16", "float16"]
calls = itertools.count(1)


class Square(torch.autograd.Function):
    """Like most custom functions, it computes under no_grad, and may detach as well."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.detach() * x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.factor() * gradient * ctx.saved_tensors[0], None


def scaled_under_no_grad(x):
    with torch.no_grad():
        scale = x.abs().mean()
    return x.sin() * scale


def teacher_in_inference_mode(x):
    with torch.inference_mode():
        target = x.cos()
    return (x - target.clone()).square()


STOPS = {
    "straight_through": lambda x: (x + (x.round() - x).detach()).sin(),
    "detach": lambda x: x * torch.detach(x),
    "data": lambda x: x.exp() * x.data,
    "item": lambda x: x.sin() * x.sum().item(),
    "no_grad": scaled_under_no_grad,
    "inference_mode": teacher_in_inference_mode,
}


def declare(name, function, **options):
    samebits.workload(inputs=lambda: normal(0, 32).requires_grad_(), name=name, **options)(function)


for name, stop in STOPS.items():
    for verdict, factor in {"right": 2.0, "wrong": 2.1}.items():
        declare(
            f"{verdict}_{name}",
            lambda x, stop=stop, factor=factor: Square.apply(stop(x), lambda: factor),
            dtypes=ALL,
        )

declare("unsteady_rounding", lambda x: Square.apply(x, lambda: 2 + next(calls) % 2 * 2**-20))
declare("unsteady_fault", lambda x: Square.apply(x, lambda: 2 + next(calls) % 2))
declare("unsteady_nan", lambda x: Square.apply(x, lambda: [2, torch.nan][next(calls) % 2]))
