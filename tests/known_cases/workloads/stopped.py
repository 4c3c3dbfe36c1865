"""Gradients that are stopped on purpose, each alone and beside a wrong gradient."""

import copy
import itertools

import torch
from seeded import normal
from torch.nn import functional as F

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


def rounded_in_place(x):
    y = x * 3
    with torch.no_grad():
        y.round_()
    return y.sin()


def rounded_through_data(x):
    y = x * 3
    y.data = y.data.round()
    return y.sin()


def frozen_for_a_while(x):
    constant = x.requires_grad_(False).cos()
    return x.requires_grad_(True).sin() * constant


def gradient_times_input(x):
    return torch.autograd.grad(x.sin().sum(), x)[0] * x


def straight_through(x):
    return (x + (x.round() - x).detach()).sin()


def clamped_through_data(x):
    y = x * 2
    y.data.clamp_(-1, 1)
    return y.sin()


STOPS = {
    "vmap": torch.vmap(straight_through),
    "script": torch.jit.script(straight_through),
    "write_through_data": clamped_through_data,
    "in_place": rounded_in_place,
    "set_data": rounded_through_data,
    "requires_grad": frozen_for_a_while,
    "first_order": gradient_times_input,
    "copy": lambda x: x.sin() * copy.deepcopy(x),
    "gumbel": lambda x: F.gumbel_softmax(x.view(4, 8), hard=True).flatten() + x,
    "straight_through": straight_through,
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
