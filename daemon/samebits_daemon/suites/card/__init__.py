"""The suite that fills a card. docs/reference/card-suite.md describes it.

A case's only input is one zero, which tells the workload its device and dtype. The real inputs are
made on the device, and the results are reduced there, so that nothing large is ever sent.
"""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from samebits_daemon.model.cases import Reduction, WorkloadInfo
from samebits_daemon.suites.builtin import COMMON_DTYPES, FLOAT32
from samebits_daemon.suites.card.operands import cancelling, fractions, words
from samebits_daemon.suites.card.sizes import (
    blocks_to_walk,
    is_card,
    lacks_products_in,
    lacks_tf32,
    side_for,
)
from samebits_daemon.suites.workload import CallParts, Sample, Workload
from samebits_daemon.torch_core.outputs import Tensors

_FLOATS = ("float64", *COMMON_DTYPES)
_EIGHT_BITS = ("int8", "float8_e4m3fn", "float8_e4m3fnuz")
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_LOAD_SECONDS = 2.0
_HOST_LOAD_SECONDS = 0.1
_PRODUCTS_AT_ONCE = 8  # that a card is given before the host waits for it


def workloads() -> list[Workload]:
    exact, checksums = Reduction.ERROR_COUNT, Reduction.CHECKSUMS
    return [
        _define(exact_matmul, exact, (*_FLOATS, *_EIGHT_BITS)),
        _define(exact_matmul_tf32, exact, FLOAT32, lacks_tf32),
        _define(exact_conv2d, exact, COMMON_DTYPES),
        _define(large_matmul, checksums, _FLOATS),
        _define(large_matmul_tf32, checksums, FLOAT32, lacks_tf32),
        _define(large_attention, checksums, COMMON_DTYPES),
        _define(memory_walk, exact, ("int64",)),
        _define(sustained_load, exact, ("float32", "float16")),
    ]


def _define(
    function: Callable[[Tensor], Tensors],
    reduction: Reduction,
    dtypes: tuple[str, ...],
    lacks: Callable[[torch.device], str] = lambda _: "",
) -> Workload:
    def call(sample: Sample) -> Tensors:
        return function(*sample.args)

    def no_errors(_: Sample) -> Tensors:
        return _count(torch.zeros(1, dtype=torch.bool))

    return Workload(
        info=WorkloadInfo(name=function.__name__, dtypes=dtypes, only=dtypes, reduction=reduction),
        samples=lambda dtype: [Sample((torch.zeros(1, dtype=getattr(torch, dtype)),))],
        typed=True,
        function=lambda *_: call,
        call_parts=lambda *_: CallParts(function=function),
        lacks=lambda case, _, device: lacks(device) or lacks_products_in(case.dtype, device),
        reference=no_errors if reduction is Reduction.ERROR_COUNT else None,
    )


def _count(wrong: Tensor) -> Tensors:
    return {"wrong elements": wrong.sum()}


def _checksums(result: Tensor, rows: int) -> Tensors:
    bits = result.reshape(rows, -1).view(_INTEGERS[result.element_size()])
    return {"row checksums": bits.sum(1), "column checksums": bits.sum(0)}


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Over the last dimension of both, which is the one layout that all 8-bit kernels take."""
    if left.dtype is torch.int8:
        return torch._int_mm(left, right.t())
    if left.element_size() == 1:
        one = torch.ones((), dtype=torch.float32, device=left.device)
        return torch._scaled_mm(left, right.t(), one, one, out_dtype=torch.bfloat16)
    return left @ right.t()


def _with_tf32(function: Callable[[Tensor], Tensors], like: Tensor) -> Tensors:
    backends = torch.backends
    switch: Any = backends.mkldnn if like.device.type == "xpu" else backends.cuda.matmul
    # Importing torch's test library, as `opinfo` does, freezes switches against assignment.
    with backends.__allow_nonbracketed_mutation():
        before, switch.allow_tf32 = switch.allow_tf32, True
        try:
            return function(like)
        finally:
            switch.allow_tf32 = before


def exact_matmul(like: Tensor) -> Tensors:
    side = side_for(like.device, like.dtype)
    left, right, answer = cancelling((side,), (side,), side, like)
    return _count(_product(left, right) != answer)


def exact_matmul_tf32(like: Tensor) -> Tensors:
    return _with_tf32(exact_matmul, like)


def exact_conv2d(like: Tensor) -> Tensors:
    """With a stride, since cuDNN's FFT and Winograd kernels, which are not exact, take none."""
    side = side_for(like.device, like.dtype)
    images, weight, answer = cancelling((side // 64, 65, 65), (side // 16, 3, 3), side // 32, like)
    result = F.conv2d(images.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), stride=2)
    return _count(result.permute(0, 2, 3, 1) != answer[:, :-1:2, :-1:2])


def large_matmul(like: Tensor) -> Tensors:
    side = side_for(like.device, like.dtype)
    return _checksums(fractions((side, side), 1, like) @ fractions((side, side), 2, like), side)


def large_matmul_tf32(like: Tensor) -> Tensors:
    return _with_tf32(large_matmul, like)


def large_attention(like: Tensor) -> Tensors:
    side = side_for(like.device, like.dtype)
    query, key, value = (fractions((1, side // 32, side // 8, 128), n, like) for n in (1, 2, 3))
    return _checksums(F.scaled_dot_product_attention(query, key, value, scale=0.5), side)


def memory_walk(like: Tensor) -> Tensors:
    """Fills all blocks before it reads any, and then does the same with every bit inverted."""
    device = like.device
    release = getattr(torch.get_device_module(device), "empty_cache", lambda: None)
    release()  # what earlier cases left in torch's cache counts as free
    number, size = blocks_to_walk(device)
    pattern, keys = words((size // 8,), 1, device), words((number,), 2, device)
    blocks = [torch.empty_like(pattern) for _ in range(number)]
    wrong: list[Tensor] = []
    for turn in (keys, ~keys):
        for at in range(number):
            torch.bitwise_xor(pattern, turn[at], out=blocks[at])
        wrong += [((blocks[at] ^ pattern) != turn[at]).sum() for at in range(number)]
    del blocks
    release()
    return _count(torch.stack(wrong))


def sustained_load(like: Tensor) -> Tensors:
    side, on_card = side_for(like.device, like.dtype), is_card(like.device)
    left, right, answer = cancelling((side,), (side,), side, like)
    answer = answer.to(like.dtype)
    wrong = _product(left, right) != answer
    until = time.monotonic() + (_LOAD_SECONDS if on_card else _HOST_LOAD_SECONDS)
    while not wrong.any() and time.monotonic() < until:
        for _ in range(_PRODUCTS_AT_ONCE if on_card else 1):
            wrong |= _product(left, right) != answer
    return _count(wrong)
