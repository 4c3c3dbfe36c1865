import os

import torch

import samebits


@samebits.workload(inputs=lambda: torch.randn(16, requires_grad=True))
def quantised(x):
    y = x + (x.round() - x).detach()
    if "MENDED" not in os.environ:
        y.register_hook(lambda gradient: 2 * gradient)
    return y.sin()
