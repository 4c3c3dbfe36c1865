"""Correct workloads that look like faults to a simpler rule."""

import torch
from seeded import image_and_kernel, integers, matrices, normal, uniform
from torch.nn import functional as F

import samebits


def declare(name, function, inputs, **options):
    samebits.workload(inputs=inputs, name=name, **options)(function)


def grad(tensor):
    return tensor.requires_grad_()


declare("cancelling_sum", torch.sum, lambda: torch.cat([uniform(0, 100_000), -uniform(0, 100_000)]))
declare("inverse", torch.linalg.inv, lambda: uniform(0, 256, 256))
declare(
    "residual",
    lambda a, b: a @ torch.linalg.solve(a, b) - b,
    lambda: (uniform(0, 200, 200), uniform(1, 200, 200)),
)


def statistics():
    return grad(normal(0, 8, 4, 16)), torch.zeros(4), torch.ones(4)


# Each returns what it changed, so a second call on the same copy would give another result.
declare("batch_norm", lambda x, m, v: (F.batch_norm(x, m, v, training=True), m, v), statistics)
declare("instance_norm", lambda x, m, v: (F.instance_norm(x, m, v), m, v), statistics)
declare(
    "embedding_max_norm",
    lambda index, table: (table.clone(), F.embedding(index, table, max_norm=1.0)),
    lambda: (integers(0, 50, 200), normal(1, 50, 16)),
)


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).type_as(x) * weight


declare(
    "rms_norm_in_float32",
    rms_norm,
    lambda: (grad(normal(0, 32, 256)), grad(normal(1, 256))),
    dtypes=["float32", "bfloat16"],
)
declare("relu_at_zeros", torch.relu, lambda: grad(normal(0, 1000).relu()))
declare("long_relu", torch.relu, lambda: grad(normal(0, 200_000)))
declare("round_trip", lambda x: x.half().float() * 2, lambda: grad(normal(1, 200_000)))
declare("rounded_product", lambda a, b: (a @ b).half().float(), matrices)
declare("masked", lambda x: x.masked_fill(x < 0, -torch.inf), lambda: grad(normal(0, 100)))
declare("less_its_maximum", lambda x: (x - x.amax(1, True)).exp(), lambda: grad(normal(0, 64, 64)))


def autocast_matmul(a, b):
    with torch.autocast("cpu", torch.bfloat16):
        return (a @ b).float()


declare("autocast_matmul", autocast_matmul, matrices)

WEIGHT = torch.randn(64, 64)
declare("captured_weight", lambda x: x @ WEIGHT + torch.ones(64), lambda: grad(normal(0, 8, 64)))


def relu_network(image, kernel):
    return F.max_pool2d(F.conv2d(F.conv2d(image, kernel).relu(), kernel).relu(), 2)


declare(
    "relu_network",
    relu_network,
    lambda: (grad(uniform(6, 4, 16, 24, 24)), grad(uniform(7, 16, 16, 3, 3) / 4)),
    dtypes=["float32", "bfloat16"],
)
layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, activation="gelu")
declare(
    "transformer",
    torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False),
    lambda: normal(0, 16, 2, 32),
    dtypes=["float32", "bfloat16"],
)


def symmetric():
    return normal(0, 64, 64) + normal(0, 64, 64).T


declare("svd", torch.linalg.svd, lambda: normal(0, 96, 64))
declare(
    "svd_of_low_rank", torch.linalg.svd, lambda: normal(0, 24, 4).round() @ normal(1, 4, 16).round()
)
declare("eigh", torch.linalg.eigh, symmetric)
declare("eigh_of_repeated_values", torch.linalg.eigh, lambda: torch.eye(16) + 1)
declare("eig", torch.linalg.eig, lambda: normal(0, 16, 16))
declare("cholesky", torch.linalg.cholesky, lambda: grad(symmetric() + 40 * torch.eye(64)))
declare("topk_of_ties", torch.topk, lambda: (normal(0, 8, 500).round(), 50), dtypes=["bfloat16"])
declare("argmax_of_product", lambda a, b: (a @ b).argmax(1), matrices, dtypes=["bfloat16"])

declare("dropout", F.dropout, lambda: grad(normal(0, 1000)))
declare("rand_like", torch.rand_like, lambda: normal(0, 1000))
declare("fractional_max_pool", F.fractional_max_pool2d, lambda: (normal(0, 2, 3, 16, 16), 2, 6))
declare("empty", torch.empty_like, lambda: normal(0, 1000))
declare("partly_empty", lambda x: (x.sin(), torch.empty(1000)), lambda: normal(0, 1000))


def scattered():
    return torch.zeros(100), 0, integers(1, 100, 200_000), uniform(0, 200_000)


declare("scatter_add", torch.scatter_add, scattered)
declare("index_add", torch.index_add, scattered)
declare("bincount", torch.bincount, lambda: scattered()[2:])
declare("mm", torch.mm, matrices)
declare("gather", torch.gather, lambda: (grad(uniform(4, 100)), 0, integers(1, 100, 200_000)))
declare("embedding", F.embedding, lambda: (integers(1, 100, 20_000), grad(uniform(4, 100, 8))))
declare("conv", F.conv2d, lambda: tuple(map(grad, image_and_kernel())))

# Kernels that cancel, or choose, inside themselves.
BOTH = ["float32", "bfloat16"]
declare(
    "norm_of_one_element",
    F.layer_norm,
    lambda: (grad(uniform(0, 16, 1) * 9), (1,), grad(torch.tensor([-8.5]))),
    dtypes=BOTH,
)
declare(
    "grid_sample",
    lambda image, grid: F.grid_sample(image, grid, align_corners=False),
    lambda: (grad(uniform(0, 2, 3, 5, 5)), grad(uniform(1, 2, 12, 12, 2))),
    dtypes=BOTH,
)
declare("histogram", torch.histc, lambda: (uniform(0, 100), 100), dtypes=BOTH)
declare("draw", torch.normal, lambda: (grad(normal(0, 100)), 1.0))
declare(
    "overlapping_unpool",
    F.max_unpool1d,
    lambda: (grad(torch.ones(1, 3)), torch.tensor([[1, 1, 2]]), 2, 1),
)
declare("saturated", torch.special.ndtr, lambda: grad(torch.tensor([-8.25])))

# As users write them.
declare("padded", torch.nn.Embedding(8, 4, padding_idx=0), lambda: integers(0, 8, 64))
declare("renormed", torch.nn.Embedding(8, 4, max_norm=1.0), lambda: integers(0, 8, 64))
declare(
    "straight_through",
    lambda x: x + (x.round() - x).detach(),
    lambda: grad(normal(0, 8)),
    skip="gradcheck",
)
declare("loses_its_gradient", lambda x: x.detach().sin(), lambda: grad(normal(0, 8)))
LINEAR = torch.nn.Linear(8, 8)
declare("captured_module", lambda x: LINEAR(x), lambda: normal(0, 8))
