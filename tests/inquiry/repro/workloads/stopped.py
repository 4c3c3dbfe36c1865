import os

import torch

import samebits


@samebits.workload(inputs=lambda: torch.randn(16, requires_grad=True))
def quantised(x):
    y = x + (x.round() - x).detach()
    if "MENDED" not in os.environ:
        y.register_hook(lambda gradient: 2 * gradient)
    return y.sin()


FACTOR = 1 if "MENDED" in os.environ else 2


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return FACTOR * gradient


@samebits.workload(inputs=lambda: torch.randn(16, requires_grad=True))
def compilable(x):
    return Scaled.apply(x + (x.round() - x).detach()).sin()
