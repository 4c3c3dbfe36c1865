"""A fault of every kind. The file has the script's own name, and imports samebits in many ways."""

import os
from functools import partial

import neighbour
import torch
from neighbour import Scaled, declare, planted
from torch.nn import functional as F

import samebits as sb
import samebits.errors
from samebits import *  # noqa: F403
from samebits.records import Check

AWKWARD = 'it\'s """ {x} \\ é"); import os; os._exit(7) #'


def vector(*shape):
    return lambda: (torch.randn(shape, requires_grad=True),)


@sb.workload(
    inputs=lambda: (torch.zeros(100), torch.randint(100, (2_000_000,)), torch.randn(2_000_000)),
    skip=[Check.VARIANTS],
)
def accumulate(total, index, values):
    racing = partial(total.index_put, (index,), values, accumulate=True)
    return planted(racing, partial(total.index_add, 0, index, values))()


@workload(inputs=lambda: {"x": torch.randn(300), "a\nb": "\n'"}, name=AWKWARD, skip=["variants"])  # noqa: F405
def by_process(x, **_):
    return {"sum\n": x + planted(os.getpid(), 0) / 2**22}


class Lookup(torch.nn.Module):
    """Wrong in float32 wherever an input is large."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(500, 48)

    def forward(self, index, x):
        y = F.layer_norm(self.table(index), (self.table.weight.shape[1],)) + x
        return y + (x > 50) * planted(x.dtype == torch.float32, 0)


def lookup_inputs():
    x = torch.randn(48, 200).t()
    x[150, 7] = 60
    return torch.randint(500, (200,)), x


declare(inputs=lookup_inputs, skip=["backward", "gradcheck", "variants"])(Lookup())


@samebits.workload(inputs=vector(200_000), skip=["variants"])
def doubled_gradient(x):
    return Scaled.apply(x).sin()


@samebits.workload(inputs=vector(40, 50), batch_dim=0, skip=["backward", "gradcheck"])
def leaks_between_rows(x):
    return x - planted(x.mean(), 0)


@samebits.workload(inputs=lambda: (torch.randn(100_000),), skip=["variants"])
def by_instruction_set(x):
    """Stands for a kernel that rounds otherwise under a flag which only a new process can take."""
    slower = os.environ.get("ATEN_CPU_CAPABILITY") == "default"
    return x * (1 + 2**-22 * neighbour.planted(slower, 0))
