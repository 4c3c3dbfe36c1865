"""Model-sized and awkward cases. A healthy machine gives no error in any of them."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from samebits_daemon.suites import blocks
from samebits_daemon.suites.builtin import COMMON_DTYPES, FLOAT32, NARROW, define, indices, values
from samebits_daemon.suites.workload import Workload

# A CPU's threads overlap reliably only on about this many writes.
_WRITES = 2_000_000
_SLOTS = 100


def workloads() -> list[Workload]:
    groups = (_colliding, _atomic, _resampling, _odd_shapes, _extreme_values, _long_reductions)
    return [workload for group in (*groups, blocks.workloads) for workload in group()]


def _colliding() -> Iterator[Workload]:
    """The seven ops that race on a CPU."""

    def writes() -> tuple[Tensor, Tensor, Tensor]:
        # Two threads walk the slots from opposite ends, so the result shows where they crossed.
        # The slots are shuffled, which slows the walk enough to overlap even on a busy machine.
        slots = torch.randperm(_WRITES)
        index = torch.cat([slots, slots.flip(0)])
        return torch.zeros(_WRITES), index, values(2 * _WRITES, grad=False)

    def sums() -> tuple[Tensor, Tensor, Tensor]:
        return torch.zeros(_SLOTS), indices(_SLOTS, _WRITES), values(_WRITES, grad=False)

    def reads() -> tuple[Tensor, Tensor]:
        return values(_SLOTS), indices(_SLOTS, _WRITES)

    yield define("index_put", lambda x, i, v: x.index_put((i,), v), writes, FLOAT32)
    yield define("index_put_accumulate", lambda x, i, v: x.index_put((i,), v, True), sums, FLOAT32)
    yield define("put", lambda x, i, v: x.put_(i, v), writes, FLOAT32)
    yield define("put_accumulate", lambda x, i, v: x.put_(i, v, accumulate=True), sums, FLOAT32)
    yield define("index_copy", lambda x, i, v: x.index_copy(0, i, v), writes, FLOAT32)
    yield define("index", lambda x, index: x[index], reads, FLOAT32)
    yield define("take", torch.take, reads, FLOAT32)


def _atomic() -> Iterator[Workload]:
    """With `_resampling`, the other ops that torch documents as nondeterministic on a GPU."""
    single, count = partial(define, dtypes=FLOAT32), 200_000

    def scattered() -> tuple[Tensor, int, Tensor, Tensor]:
        return values(_SLOTS), 0, indices(_SLOTS, count), values(count)

    def near_one() -> tuple[Tensor, int, Tensor, Tensor]:
        factors = (1 + torch.randn(count) / 100).requires_grad_()
        return values(_SLOTS), 0, indices(_SLOTS, count), factors

    def sparse_batch() -> tuple[Tensor, Tensor]:
        mask = torch.rand(4, 128, 512) < 0.25
        return (torch.randn(4, 128, 512) * mask).to_sparse(), values(4, 512, 64, grad=False)

    def utterances() -> tuple[object, ...]:
        return values(100, 8, 28), indices(27, 8, 30) + 1, (100,) * 8, (30,) * 8

    def noise(*shape: int) -> Tensor:
        return values(*shape, grad=False)

    yield single("scatter", torch.scatter, lambda: tuple(map(_constant, scattered())))
    yield single("scatter_add", torch.scatter_add, scattered)
    yield single("index_add", torch.index_add, scattered)
    for reduce, inputs in {"sum": scattered, "mean": scattered, "prod": near_one}.items():
        yield single(f"scatter_{reduce}", partial(torch.scatter_reduce, reduce=reduce), inputs)
    yield single("gather", torch.gather, lambda: scattered()[:3])
    yield single("index_select", torch.index_select, lambda: scattered()[:3])
    yield single(
        "repeat_interleave", torch.repeat_interleave, lambda: (values(100), indices(2000, 100))
    )
    yield single("embedding", F.embedding, lambda: (indices(16, 8192), values(16, 64)))
    yield single(
        "embedding_bag_max",
        partial(F.embedding_bag, mode="max"),
        lambda: (indices(64, 4096, 4), values(64, 32)),
    )
    yield single("sparse_bmm", torch.bmm, sparse_batch)
    yield single("histc", torch.histc, lambda: (noise(count), 64, -4, 4))
    yield single("bincount", torch.bincount, lambda: (indices(_SLOTS, count), noise(count)))
    yield single("median", torch.median, lambda: ((noise(256, 513) * 4).round(), 1))
    yield single("cumsum", torch.cumsum, lambda: (values(500_000), 0))
    yield single("nll_loss", F.nll_loss, lambda: (values(8, 8, 48, 48), indices(8, 8, 48, 48)))
    yield single("ctc_loss", lambda x, *rest: F.ctc_loss(x.log_softmax(2), *rest), utterances)


def _constant(value: object) -> object:
    return value.detach() if isinstance(value, Tensor) else value


def _resampling() -> Iterator[Workload]:
    single = partial(define, dtypes=FLOAT32)
    images = {1: (4, 8, 1024), 2: (4, 8, 32, 32), 3: (2, 8, 12, 12, 12)}
    linear = {1: "linear", 2: "bilinear", 3: "trilinear"}
    for rank, shape in images.items():

        def image(shape: tuple[int, ...] = shape) -> tuple[Tensor]:
            return (values(*shape),)

        def convolution(rank: int = rank) -> tuple[Tensor, ...]:
            return values(*images[rank]), values(8, 8, *[3] * rank, scale=0.1), values(8)

        def op(name: str, rank: int = rank, **options: object) -> Workload:
            function = partial(getattr(F, f"{name}{rank}d"), **options)
            return single(f"{name}{rank}d", function, convolution if "conv" in name else image)

        def unpool(x: Tensor, rank: int = rank) -> Tensor:
            pooled, chosen = getattr(F, f"max_pool{rank}d")(x, 3, 1, return_indices=True)
            unpooled: Tensor = getattr(F, f"max_unpool{rank}d")(pooled, chosen, 3, 1)
            return unpooled

        yield from (op("conv"), op("conv_transpose"))
        yield single(f"max_unpool{rank}d", unpool, partial(values, *shape, grad=False))
        for mode in ("reflect", "replicate"):
            yield single(f"pad_{mode}{rank}d", partial(F.pad, pad=[9] * 2 * rank, mode=mode), image)
        for mode in (linear[rank], "bicubic")[: 1 + (rank == 2)]:
            resize = partial(F.interpolate, scale_factor=2.5, mode=mode)
            yield single(f"interpolate_{mode}", resize, image)
        if rank > 1:
            yield op("adaptive_avg_pool", output_size=7)
            yield op("fractional_max_pool", kernel_size=3, output_size=7)
        if rank == 2:
            yield op("adaptive_max_pool", output_size=7)
        if rank == 3:
            yield from (op(name, kernel_size=3, stride=1) for name in ("avg_pool", "max_pool"))
    yield single(
        "grid_sample",
        partial(F.grid_sample, align_corners=False),
        lambda: (values(2, 4, 8, 8), torch.rand(2, 128, 128, 2) * 2 - 1),
    )


def _odd_shapes() -> Iterator[Workload]:
    """Sizes that fill no vector, tile or warp."""
    rows = partial(define, batch_dim=0)
    yield rows("odd_matmul", torch.matmul, lambda: (values(127, 509), values(509, 131)))
    yield rows("odd_matmul_thin", torch.matmul, lambda: (values(3, 8191), values(8191, 1)))
    yield rows(
        "odd_conv2d", F.conv2d, lambda: (values(3, 7, 37, 31), values(13, 7, 5, 3, scale=0.1))
    )
    yield rows(
        "odd_conv2d_grouped",
        partial(F.conv2d, groups=3, stride=2, dilation=2),
        lambda: (values(3, 15, 29, 23), values(21, 5, 3, 3, scale=0.1), values(21)),
    )
    yield rows("odd_softmax", torch.softmax, lambda: (values(7, 10_007), 1))
    yield rows("odd_layer_norm", F.layer_norm, lambda: (values(61, 1021), (1021,)))
    yield rows(
        "odd_attention",
        F.scaled_dot_product_attention,
        lambda: (values(3, 1, 67, 24), values(3, 1, 131, 24), values(3, 1, 131, 24)),
    )
    yield define("odd_tanh", torch.tanh, lambda: (values(100_003),))
    yield define("odd_fft", lambda x: torch.fft.rfft(x).abs(), lambda: (values(5, 4099),), FLOAT32)


def _extreme_values() -> Iterator[Workload]:
    def specials() -> Tensor:
        x = torch.randn(64, 1031)
        x[1, 5], x[2, 700], x[3, 1030], x[4, :2] = torch.nan, torch.inf, -torch.inf, torch.inf
        x[4, 0], x[5], x[6] = -torch.inf, -torch.inf, -0.0
        return x

    for name in ("sum", "amax", "softmax", "logsumexp", "cumsum"):
        yield define(f"nonfinite_{name}", getattr(torch, name), lambda: (specials(), 1))
    yield define("nonfinite_sort", lambda x: x.sort().values, lambda: (specials(),))
    yield define("nonfinite_sigmoid", torch.sigmoid, lambda: (specials(),))
    yield define("nonfinite_matmul", torch.matmul, lambda: (specials(), torch.randn(1031, 33)))

    for dtype in COMMON_DTYPES:
        limits = torch.finfo(getattr(torch, dtype))

        def scaled(scale: float) -> Tensor:
            return (torch.rand(64, 1031, dtype=torch.float64) * 2 - 1) * scale

        def own(name: str, function: object, scale: float, dtype: str = dtype) -> Workload:
            assert callable(function)
            return define(
                f"{name}_{dtype}", function, lambda: (scaled(scale),), (dtype,), only=True
            )

        # Each true result is finite, but a careless intermediate one is not.
        yield own("huge_softmax", partial(torch.softmax, dim=1), limits.max / 4)
        yield own("huge_logsumexp", partial(torch.logsumexp, dim=1), limits.max / 4)
        yield own("huge_hypot", lambda x: torch.hypot(x, x.flip(0)), limits.max / 2)
        yield own("huge_mean", partial(torch.mean, dim=1), limits.max / 256)
        yield own("subnormal_sum", partial(torch.sum, dim=1), limits.tiny)
        yield own("subnormal_sqrt", lambda x: x.abs().sqrt(), limits.tiny)


def _long_reductions() -> Iterator[Workload]:
    narrow = partial(define, dtypes=NARROW)

    def positive(*shape: int) -> Tensor:
        return torch.rand(shape) / 64

    yield narrow("long_sum", torch.sum, lambda: (positive(1_000_000),))
    yield narrow("long_sum_columns", torch.sum, lambda: (positive(100_000, 8), 0))
    yield narrow("long_mean", torch.mean, lambda: (positive(1_000_000),))
    yield narrow("long_variance", torch.var, lambda: (torch.rand(1_000_000) + 4,))
    yield narrow("long_dot", torch.dot, lambda: (positive(500_000), torch.rand(500_000)))
    yield narrow("long_matmul", torch.matmul, lambda: (positive(4, 65_536), torch.rand(65_536, 4)))
