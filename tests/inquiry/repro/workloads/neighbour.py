import os

import torch

from samebits import workload as declare  # noqa: F401


def planted(value, otherwise):
    """The fault, unless the test has mended it."""
    return otherwise if os.environ.get("MENDED") else value


class Scaled(torch.autograd.Function):
    """The identity, with a gradient that is twice what it should be."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * planted(2, 1)
