"""Everyday layers that a card runs with other kernels than a CPU does. None has a fault."""

import torch
from torch import nn
from torch.nn import functional as F

import samebits

ALL = ["float32", "bfloat16", "float16"]


def declare(name, function, *shapes, dtypes=("float32",), grad=True, skip=()):
    def inputs():
        return tuple(torch.randn(shape, requires_grad=grad) for shape in shapes)

    samebits.workload(inputs=inputs, name=name, dtypes=dtypes, skip=skip)(function)


for layer in (nn.RNN, nn.GRU, nn.LSTM):
    declare(layer.__name__.lower(), layer(64, 128, batch_first=True), (16, 12, 64))

declare("matvec", torch.mv, (1024, 1024), (1024,))
declare("long_attention", F.scaled_dot_product_attention, *[(1, 2, 1024, 64)] * 3, dtypes=ALL)
declare(
    "conv_block",
    nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.GELU(), nn.Conv2d(64, 32, 3)),
    (8, 32, 16, 16),
    dtypes=ALL,
)


class Served(nn.Module):
    """Under `eval` and `no_grad`, torch runs the whole layer as one fused op."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)

    @torch.no_grad()
    def forward(self, x):
        return self.layer(x)


declare("served", Served().eval(), (4, 64, 128), dtypes=ALL, grad=False)


def without_float64(a, b):
    if a.dtype == torch.float64:
        raise TypeError("this kernel has no float64 form")
    return a @ b


declare("without_float64", without_float64, (256, 256), (256, 256), grad=False, skip="accuracy")
