"""Results that are wrong by themselves. Each has an honest twin, named `honest_...`."""

import math
import os
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

import samebits

workload = partial(samebits.workload, dtypes=("float32", "bfloat16", "float16"))
MENDED = "MENDED" in os.environ
unwritten = torch.zeros if MENDED else torch.empty


def rows():
    return (torch.randn(4, 8),)


@workload(inputs=rows)
def overflowing_softmax(x):
    powers = (x.sign() * 1000 - MENDED * 1000).exp()
    return powers / powers.sum(-1, keepdim=True)


def masked(x, diagonal):
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(diagonal), -math.inf).softmax(-1)


workload(inputs=rows, name="row_masked_throughout")(lambda x: masked(x, 0))
workload(inputs=rows, name="honest_mask")(lambda x: masked(x, 1))
workload(inputs=rows, name="honest_log")(lambda x: x.log() * 2)
workload(inputs=rows, name="honest_hidden_log")(lambda x: torch.where(x > 0, x.log(), 0))
workload(inputs=rows, name="honest_missing_value")(lambda x: x.masked_fill(x < 0, math.nan))
workload(inputs=lambda: (torch.full((4,), math.nan),), name="honest_nan_given")(lambda x: x + 1)
workload(inputs=rows, name="nan_behind_a_log")(lambda x: (x.log(), masked(x, 0)))


class Head(nn.Module):
    def __init__(self, make=unwritten):
        super().__init__()
        self.extra = nn.Parameter(make(8))

    def forward(self, x):
        return x + self.extra


workload(inputs=rows, name="unwritten_weight")(Head())
workload(inputs=rows, name="unwritten_inside")(lambda x: Head()(x))
workload(inputs=rows, name="unwritten_times_zero")(lambda x: torch.empty_like(x) * 0 + x)
workload(inputs=rows, name="unwritten_compared")(lambda x: x * (torch.empty_like(x) > 1))
workload(inputs=lambda: (torch.empty(4, 8), *rows()), name="unwritten_input")(torch.add)
workload(inputs=rows, name="honest_weight")(Head(torch.ones))
workload(inputs=rows, name="unwritten_tail")(lambda x: torch.cat([x, torch.empty_like(x[:1])]))
workload(inputs=rows, name="honest_workspace")(lambda x: (x + 1, torch.empty_like(x)))
workload(inputs=lambda: (torch.empty(4, 8), *rows()), name="honest_out")(
    lambda o, x: o.copy_(x) + 1
)


@workload(inputs=lambda: (torch.randn(4, 8, requires_grad=True),), skip=["gradcheck"])
def nan_gradient(x):
    return torch.where(x > 0, (x.clamp_min(1e-3) if MENDED else x).sqrt(), 0)


def rates():
    return (1e4 ** -torch.linspace(0, 0.9, 8),)


@samebits.workload(inputs=rates, dtypes=["float32", "bfloat16"])
def rotary_table(rates):
    return torch.outer(torch.arange(2048).to(rates.dtype), rates).cos()


@workload(inputs=lambda: (torch.randn(64, 32) + 100,))
def one_pass_variance(x):
    return x.square().mean(0) - x.mean(0).square()


@workload(inputs=rows)
def honest_text(x):
    return {"label": f"class {int(x.argmax())} in {x.dtype} on {x.device}", "score": x.max()}


@workload(inputs=rows)
def wrong_text(x):
    return x + 1, "cat" if x.dtype == torch.float64 or MENDED else "dog"


@samebits.workload(inputs=rows)
def in_the_order_of_a_set(x):
    order = [int(each) for each in {str(number) for number in range(8)}]
    return x[:, order], str(order)


class Attend(nn.Module):
    def __init__(self, careful):
        super().__init__()
        self.careful = careful

    def forward(self, x):
        return F.dropout(x, 0.5, self.training or not self.careful)


workload(inputs=rows, name="dropout_in_eval")(Attend(MENDED).eval())
workload(inputs=rows, name="honest_dropout_in_eval")(Attend(True).eval())
workload(inputs=rows, name="honest_dropout_in_training")(Attend(False))


class Cached(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.make = table
        self.register_buffer("table", table(8 if MENDED else 4), persistent=False)

    def forward(self, x):
        if x.shape[-1] > len(self.table):
            self.table = self.make(x.shape[-1]).to(x)
        return x * self.table


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(4, 8))

    def forward(self, x):
        return x + self.last.add_(x)


class Inspected(nn.Module):
    """It keeps its attention for a plot, and draws a number that only training uses."""

    def forward(self, x):
        self.attention = x.softmax(-1)
        dropped = torch.rand([]) < 0.5 and self.training
        return x if dropped else self.attention * x


inspected = Inspected().eval()
inspected(torch.ones(2, 8))
workload(inputs=rows, name="honest_inspected")(inspected)
remembering = Remembering().eval()
workload(inputs=rows, name="stretched_table")(Cached(lambda size: torch.linspace(0, 3, size)))
workload(inputs=rows, name="honest_longer_table")(Cached(lambda size: torch.arange(size) / 2))
workload(inputs=rows, name="remembers_in_eval")(lambda x: remembering(x))
workload(inputs=rows, name="honest_batch_norm_in_eval")(nn.BatchNorm1d(8).eval())

layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True).eval()
encoder = nn.TransformerEncoder(layer, 2).eval()


def biased_tokens():
    return torch.randn(2, 4, 8), torch.randn(4, 4)


def padded_tokens():
    return torch.randn(2, 4, 8), None, torch.tensor([[False] * 4, [False, False, True, True]])


if MENDED:
    torch.backends.mha.set_fastpath_enabled(False)
samebits.workload(inputs=biased_tokens, name="fast_path")(layer)
samebits.workload(inputs=biased_tokens, name="fast_path_served")(
    torch.no_grad()(lambda *x: layer(*x))
)
samebits.workload(inputs=padded_tokens, name="honest_encoder")(encoder)


@samebits.workload(inputs=rows)
def own_entropy(x):
    return x * 3.1 + int.from_bytes(os.urandom(4)) / 2**32 * (not MENDED)
