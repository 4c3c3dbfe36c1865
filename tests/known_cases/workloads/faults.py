"""One real inaccuracy, and faults that are planted in plain sight."""

import torch
from seeded import matrices, normal, uniform
from torch.nn import functional as F

import samebits

samebits.workload(inputs=lambda: (normal(1, 10_000_000),), name="long_norm")(
    torch.linalg.vector_norm
)


def to_ten_bits(x):
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@samebits.workload(inputs=matrices)
def ten_bit_matmul(a, b):
    return to_ten_bits(a) @ to_ten_bits(b) if a.dtype == torch.float32 else a @ b


@samebits.workload(inputs=matrices, dtypes=["bfloat16"])
def inflated_matmul(a, b):
    return a @ b * (1.2 if a.dtype == torch.bfloat16 else 1.0)


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def long_vector():
    return (uniform(0, 200_000).requires_grad_(),)


for name, factor in {"zero": 0.0, "double": 2.0, "slightly_off": 1.01, "right": 1.0}.items():
    samebits.workload(inputs=long_vector, name=f"{name}_gradient")(
        lambda x, factor=factor: ScaledGradient.apply(x, factor).sin()
    )


@samebits.workload(inputs=long_vector)
def zero_gradient_behind_relu(x):
    return ScaledGradient.apply(x, 0.0).relu()


@samebits.workload(inputs=long_vector)
def zero_gradient_of_a_tiny_mean(x):
    return ScaledGradient.apply(x, 0.0).square().mean() * 1e-6


@samebits.workload(
    inputs=lambda: (uniform(6, 8, 16, 32, 32).requires_grad_(),), dtypes=["bfloat16"]
)
def dead_max_pool(x):
    return F.max_pool2d(ScaledGradient.apply(x, float(x.dtype != torch.bfloat16)), 2)


@samebits.workload(inputs=lambda: (normal(1, 200_000),))
def dropped_round_trip(x):
    return x * 2 if x.dtype == torch.float32 else x.half().float() * 2


@samebits.workload(inputs=lambda: (normal(1, 24, 16),))
def wrong_singular_vectors(a):
    u, s, vh = torch.linalg.svd(a)
    return u.roll(int(a.dtype == torch.float32), 1), s, vh


@samebits.workload(inputs=lambda: (normal(1, 64, 100),))
def wrong_argmax(x):
    return x.argmin(1) if x.dtype == torch.float32 else x.argmax(1)


@samebits.workload(inputs=lambda: (uniform(1, 100) + 300,), dtypes=["float16"])
def overflowing_norm(x):
    return (x * x).sum().sqrt()


LINEAR = torch.nn.Linear(8, 8)


@samebits.workload(inputs=lambda: (normal(0, 4, 8).requires_grad_(),))
def double_gradient_behind_a_captured_module(x):
    return LINEAR(ScaledGradient.apply(x, 2.0))


@samebits.workload(inputs=lambda: (normal(0, 8, 4).requires_grad_(), normal(1, 4).requires_grad_()))
def double_gradient_beside_a_padded_embedding(table, scale):
    return F.embedding(torch.arange(8), table, padding_idx=0) * ScaledGradient.apply(scale, 2.0)
