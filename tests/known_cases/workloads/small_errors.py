"""Faults that the largest error does not show. Each has an honest twin, named `honest_...`."""

import os
from functools import partial

import torch
from torch.nn import functional as F

import samebits

DTYPES = ("float32", "bfloat16", "float16")
MENDED = "MENDED" in os.environ
workload = partial(samebits.workload, dtypes=DTYPES)


def twins(name, inputs, honest, spoil):
    """`spoil` takes the right result and the inputs."""
    workload(inputs=inputs, name=f"honest_{name}")(honest)
    workload(inputs=inputs, name=name, reference=honest)(
        honest if MENDED else lambda *x: spoil(honest(*x), *x)
    )


def faintness(x):
    """A factor that the largest element hides, and that float16 can hold."""
    return 1e-6 if x.dtype == torch.float32 else 4e-3


def normal(*shapes, scale=1.0):
    return lambda: tuple(torch.randn(shape) * scale for shape in shapes)


def faint_rows():
    x = torch.randn(32, 64)
    x[[5, 20]] *= 1e-3
    return x, torch.randn(64, 48)


def faint_channel():
    weight = torch.randn(8, 4, 3, 3)
    weight[6] *= 1e-3
    return torch.randn(2, 4, 12, 12), weight


def rows_reversed(y, *_):
    rows = [5, 20]
    y[rows] = y[rows].lerp(y[rows].flip(1), 0.01 if y.dtype == torch.float32 else 1)
    return y


def channel_wrong(y, *_):
    y[:, 6] *= 1.01 if y.dtype == torch.float32 else -1
    return y


def small_ones_dropped(y, *_):
    return y * (y.abs() > faintness(y) * y.abs().max())


def biased(y, *_, offset=False):
    share = {torch.float32: 0.025, torch.bfloat16: 0.025, torch.float16: 0.004}[y.dtype]
    wide = y.float()
    return (wide + share * (wide.abs().mean() if offset else -wide)).to(y.dtype)


softmax = partial(torch.softmax, dim=-1)
twins("softmax_tail", normal((16, 256), scale=3), softmax, small_ones_dropped)
twins(
    "gelu_tail",
    normal((4096,), scale=2),
    F.gelu,
    lambda y, x: y * (x > (-4 if x.dtype == torch.float32 else -3.5)),
)
twins("faint_rows", faint_rows, torch.mm, rows_reversed)
twins("faint_channel", faint_channel, F.conv2d, channel_wrong)
twins("scaled", normal((32, 64), (64, 48)), torch.mm, biased)
twins("shifted", normal((32, 128)), lambda x: F.layer_norm(x, (128,)), partial(biased, offset=True))
twins("softmax_too_large", normal((16, 256), scale=3), softmax, lambda y, _: y * 1.2)


class ClippedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, upstream):
        gradient = upstream * ctx.saved_tensors[0]
        return gradient if gradient.dtype == torch.float64 else small_ones_dropped(gradient)


def exponents():
    return ((torch.rand(512) * 16 - 12).requires_grad_(),)


workload(inputs=exponents, name="gradient_tail")(ClippedGradient.apply)
workload(inputs=exponents, name="honest_gradient_tail")(torch.exp)


def weights_and_gradient():
    return torch.randn(64, 64), torch.randn(64, 64)


RATES = {torch.float32: 1e-6, torch.bfloat16: 1e-2, torch.float16: 2e-3}
for dtype, rate in RATES.items():

    def step(w, g, rate=rate):
        return w - rate * g

    options = {"inputs": weights_and_gradient, "dtypes": [dtype]}
    suffix = str(dtype).removeprefix("torch")
    samebits.workload(name=f"honest_lost_update{suffix}", **options)(step)
    samebits.workload(name=f"lost_update{suffix}", reference=step, **options)(
        lambda w, g: w + 0 * g
    )


def without_tail(x):
    return x.sigmoid() * (x > (-11 if x.dtype in (torch.float32, torch.float64) else -5.5))


# Kernels and formulas that cancel, and are as accurate as they can be.
wide = normal((2048,), scale=4)
workload(inputs=wide, name="honest_complement")(lambda x: 1 - torch.sigmoid(x))
workload(inputs=wide, name="honest_log_of_sum")(lambda x: (1 + x.exp().clamp(max=1e4)).log())
workload(inputs=wide, name="honest_relu_of_difference")(
    lambda x: (x * 0.3 - x.roll(1) * 0.3).relu()
)
workload(inputs=normal((64, 8), scale=6), name="honest_log_softmax")(lambda x: x.log_softmax(-1))
workload(inputs=lambda: (torch.full((64, 64), 0.7),), name="honest_equal_values")(
    lambda x: (x * 1.1 * 1.3 / 3).sqrt() - 0.5
)
workload(inputs=wide, name="honest_other_form", same_as=lambda x: 1 - torch.sigmoid(x))(
    lambda x: torch.sigmoid(-x)
)
workload(inputs=wide, name="form_without_tail", same_as=without_tail)(torch.sigmoid)


def confident():
    logits, targets = torch.randn(64, 10), torch.randint(10, (64,))
    logits[torch.arange(64), targets] += torch.linspace(8, 20, 64)
    return logits.requires_grad_(), targets


def points():
    return (torch.randn(40, 16),)


for reduction in ("mean", "none"):
    loss = partial(F.cross_entropy, reduction=reduction)
    workload(inputs=confident, name=f"cancelling_{reduction}_loss", skip=["gradcheck"])(loss)
samebits.workload(inputs=points, name="cancelling_distances")(lambda x: torch.cdist(x, x))


@torch.library.custom_op("small_errors::loss_gradient", mutates_args=())
def loss_gradient(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """As a fused loss computes it. In a confident row, every element is tiny beside its terms."""
    return logits.softmax(1) - F.one_hot(targets, logits.shape[1])


@workload(inputs=confident, skip=["backward", "gradcheck"])
def cancelling_custom_op(logits, targets):
    return loss_gradient(logits.detach(), targets)
