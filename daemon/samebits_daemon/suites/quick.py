"""The default suite: the ops of everyday models, at sizes that reach their threaded kernels."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from samebits_daemon.suites.builtin import FLOAT32, define, indices, values
from samebits_daemon.suites.workload import Workload

_by_rows = partial(define, batch_dim=0)


def workloads() -> list[Workload]:
    groups = (_products, _convolutions, _attention, _norms, _reductions, _indexing, _resampling)
    return [workload for group in (*groups, _losses) for workload in group()]


def _products() -> Iterator[Workload]:
    yield _by_rows("matmul", torch.matmul, lambda: (values(128, 512), values(512, 128)))
    yield _by_rows("matmul_long_inner", torch.matmul, lambda: (values(16, 8192), values(8192, 16)))
    yield _by_rows("matmul_batched", torch.bmm, lambda: (values(8, 64, 96), values(8, 96, 64)))
    yield _by_rows("matvec", torch.mv, lambda: (values(256, 512), values(512)))
    yield _by_rows(
        "linear", F.linear, lambda: (values(4, 48, 256), values(192, 256, scale=0.06), values(192))
    )


def _convolutions() -> Iterator[Workload]:
    def inputs(image: tuple[int, ...], *kernel: int, out: int) -> tuple[Tensor, Tensor, Tensor]:
        return values(*image), values(*kernel, scale=0.1), values(out)

    image = (4, 16, 24, 24)
    yield _by_rows("conv1d", F.conv1d, lambda: inputs((4, 16, 512), 16, 16, 5, out=16))
    yield _by_rows("conv2d", F.conv2d, lambda: inputs(image, 16, 16, 3, 3, out=16))
    yield _by_rows("conv3d", F.conv3d, lambda: inputs((2, 8, 12, 12, 12), 8, 8, 3, 3, 3, out=8))
    yield _by_rows(
        "conv2d_strided",
        partial(F.conv2d, stride=2, padding=1),
        lambda: inputs(image, 32, 16, 3, 3, out=32),
    )
    yield _by_rows(
        "conv2d_grouped", partial(F.conv2d, groups=4), lambda: inputs(image, 16, 4, 3, 3, out=16)
    )
    yield _by_rows(
        "conv2d_grouped_no_bias",
        partial(F.conv2d, groups=2),
        lambda: inputs(image, 8, 8, 3, 3, out=8)[:2],
    )
    yield _by_rows(
        "conv2d_depthwise", partial(F.conv2d, groups=16), lambda: inputs(image, 16, 1, 3, 3, out=16)
    )
    yield _by_rows(
        "conv_transpose2d",
        partial(F.conv_transpose2d, stride=2),
        lambda: inputs((4, 16, 16, 16), 16, 8, 3, 3, out=8),
    )
    yield _by_rows(
        "conv_transpose2d_grouped",
        partial(F.conv_transpose2d, groups=2),
        lambda: inputs(image, 16, 4, 3, 3, out=8),
    )


def _attention() -> Iterator[Workload]:
    def inputs() -> tuple[Tensor, ...]:
        # A GPU's fused backward pass adds atomically once the keys fill several blocks.
        return tuple(values(1, 2, 320, 32) for _ in "qkv")

    attend = F.scaled_dot_product_attention
    yield _by_rows("attention", attend, inputs)
    yield _by_rows("attention_causal", partial(attend, is_causal=True), inputs)


def _norms() -> Iterator[Workload]:
    yield _by_rows(
        "layer_norm",
        F.layer_norm,
        lambda: (values(128, 512), (512,), values(512), values(512)),
    )
    yield _by_rows("rms_norm", F.rms_norm, lambda: (values(128, 512), (512,), values(512)))
    yield _by_rows(
        "group_norm", F.group_norm, lambda: (values(8, 32, 16, 16), 8, values(32), values(32))
    )
    yield define(
        "batch_norm",
        partial(F.batch_norm, training=True),
        lambda: (values(8, 32, 16, 16), torch.zeros(32), torch.ones(32), values(32), values(32)),
    )


def _reductions() -> Iterator[Workload]:
    yield define("sum", torch.sum, lambda: (values(200_000),))
    yield define("sum_columns", partial(torch.sum, dim=0), lambda: (values(512, 256),))
    yield _by_rows("mean_rows", partial(torch.mean, dim=1), lambda: (values(64, 2048),))
    yield define("variance", torch.var, lambda: (values(131_072),))
    yield define("vector_norm", torch.linalg.vector_norm, lambda: (values(64, 1024), 2, 1))
    yield define("cumsum", partial(torch.cumsum, dim=1), lambda: (values(256, 256),))
    yield define("logsumexp", partial(torch.logsumexp, dim=1), lambda: (values(64, 1024),))
    yield _by_rows("softmax", partial(torch.softmax, dim=-1), lambda: (values(64, 1024),))
    yield define("log_softmax", partial(torch.log_softmax, dim=0), lambda: (values(256, 256),))
    yield define("gelu", F.gelu, lambda: (values(65_537),))
    yield define("sigmoid", torch.sigmoid, lambda: (values(65_537),))


def _indexing() -> Iterator[Workload]:
    """In float32 only: long atomic accumulations are truly inaccurate in 16 bits."""
    count = 100_000
    yield define(
        "index_put_accumulate",
        lambda total, index, source: total.index_put((index,), source, accumulate=True),
        # The CPU's two threads overlap reliably only on this many.
        lambda: (torch.zeros(1000), indices(1000, 2_000_000), values(2_000_000, grad=False)),
        FLOAT32,
    )
    for name, function in (("scatter_add", torch.scatter_add), ("index_add", torch.index_add)):
        yield define(
            name, function, lambda: (values(500), 0, indices(500, count), values(count)), FLOAT32
        )
    yield define(
        "scatter_mean",
        partial(torch.scatter_reduce, reduce="mean"),
        lambda: (values(500), 0, indices(500, count), values(count)),
        FLOAT32,
    )
    yield define(
        "index", lambda x, index: x[index], lambda: (values(500), indices(500, 200_000)), FLOAT32
    )
    yield define(
        "index_select", torch.index_select, lambda: (values(64, 32), 0, indices(64, 4096)), FLOAT32
    )
    yield define("gather", torch.gather, lambda: (values(500), 0, indices(500, count)), FLOAT32)
    yield define("embedding", F.embedding, lambda: (indices(128, 4096), values(128, 32)), FLOAT32)
    yield define(
        "embedding_bag", F.embedding_bag, lambda: (indices(256, 512, 16), values(256, 64)), FLOAT32
    )


def _untied(*shape: int) -> Tensor:
    """Planes of up to 256 different values, each exact in 16 bits, so that no maximum is a tie."""
    order = torch.rand(*shape[:-2], shape[-2] * shape[-1]).argsort()
    return ((order - 127.5) / 64).reshape(shape).requires_grad_()


def _resampling() -> Iterator[Workload]:
    yield define("max_pool2d", F.max_pool2d, lambda: (_untied(8, 32, 16, 16), 3, 2, 1))
    yield define("avg_pool2d", F.avg_pool2d, lambda: (values(8, 16, 24, 24), 3, 2, 1))
    yield define("adaptive_avg_pool2d", F.adaptive_avg_pool2d, lambda: (values(8, 16, 24, 24), 7))
    for mode in ("nearest", "bilinear", "bicubic"):
        yield define(
            f"interpolate_{mode}",
            partial(F.interpolate, scale_factor=2, mode=mode),
            lambda: (values(4, 8, 24, 24),),
        )


def _losses() -> Iterator[Workload]:
    yield define("cross_entropy", F.cross_entropy, lambda: (values(64, 1000), indices(1000, 64)))
    yield define(
        "mse_loss",
        lambda x, target: F.mse_loss(x, target, reduction="none").mean(1),
        lambda: (values(64, 1024), values(64, 1024, grad=False)),
    )
    yield define(
        "binary_cross_entropy",
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none").mean(1),
        lambda: (values(64, 1024), torch.rand(64, 1024)),
    )
