"""Small cases of ordinary ops, each with other sizes and values."""

import torch
from torch.nn import functional

OPS = (
    lambda x, y: x @ y.T,
    lambda x, y: (x * y).sum(0),
    lambda x, y: (x + y).softmax(-1),
    lambda x, y: functional.layer_norm(x, x.shape[1:], y[0]),
    lambda x, y: functional.gelu(x) * y.sigmoid(),
    lambda x, y: functional.conv1d(x[None], y[None, :, :3]),
    lambda x, y: x.cumsum(1) - y,
    lambda x, y: functional.dropout(x) + y,  # draws random numbers
)


def matrices(seed, *shapes, grad=False):
    def make():
        generator = torch.Generator().manual_seed(seed)
        return tuple(torch.randn(s, generator=generator).requires_grad_(grad) for s in shapes)

    return make


def pair(seed, grad=False):
    shape = (2 + seed % 11, 4 + seed % 13)
    return matrices(seed, shape, shape, grad=grad)
