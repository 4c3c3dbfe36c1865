"""Makes a workload compute in float64, and mean there what it means in its own type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits_daemon.model.dtypes import FORMATS, coarsest
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, is_view, op_name, tensors_in
from samebits_daemon.torch_core.outputs import dtype_name, inexact

WIDE = (torch.float64, torch.complex128)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(_wide(tensor.dtype)) if inexact(tensor) else tensor


@contextmanager
def float64_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def own_limits(dtype: str, computing_in: torch.dtype) -> Iterator[None]:
    """Code that asks `torch.finfo(x.dtype)` for an epsilon or a mask value gets the case's own."""
    real = torch.finfo
    own = getattr(torch, coarsest(dtype) or "float32")

    def finfo(asked: torch.dtype = torch.float64) -> torch.finfo:
        return real(own if asked in (computing_in, computing_in.to_complex()) else asked)

    vars(torch)["finfo"] = finfo
    try:
        yield
    finally:
        vars(torch)["finfo"] = real


class Widened(OpMode):
    """Keeps a workload in float64 where it asks for less, as with `.float()` or a captured weight.

    A cast to below the case's own type stays: that rounding is part of what the workload means.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self._eps = FORMATS[coarsest(dtype) or "float32"].eps

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if is_view(op):
            return op(*args, **kwargs)
        if op_name(op).startswith("_amp_"):
            return _with_float32_scales(op, args, kwargs)
        args = tuple(map(self._widen_dtype, args))
        kwargs = {name: self._widen_dtype(value) for name, value in kwargs.items()}
        dtypes = {tensor.dtype for tensor in tensors_in((args, kwargs)) if inexact(tensor)}
        mixed = dtypes & set(WIDE) and dtypes - set(WIDE)
        if mixed and not op._schema.is_mutable:
            args, kwargs = tree_map_only(Tensor, widen, (args, kwargs))
        if op_name(op) == "_grouped_mm" and args[0].dtype is torch.float64:
            return _grouped_products(*args[:3])
        return op(*args, **kwargs)

    def _widen_dtype(self, argument: Any) -> Any:
        known = isinstance(argument, torch.dtype) and FORMATS.get(dtype_name(argument))
        return _wide(argument) if known and known.eps <= self._eps else argument


def _grouped_products(a: Tensor, b: Tensor, offsets: Tensor | None = None) -> Tensor:
    """`_grouped_mm`, which mixtures of experts use, has no float64 kernel."""
    if offsets is None:
        return torch.bmm(a, b)
    ends = offsets.tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if a.dim() == b.dim():
        return torch.stack([torch.mm(a[:, span], b[span]) for span in spans])
    if a.dim() > b.dim():
        return _grouped_products(b.mT, a.mT, offsets).mT
    rest = a.new_zeros(len(a) - ends[-1], b.shape[-1])
    return torch.cat([*(torch.mm(a[span], b[at]) for at, span in enumerate(spans)), rest])


def _with_float32_scales(op: Op, args: Args, kwargs: Kwargs) -> Any:
    """GradScaler's kernels take no other scale or flag. Their values are exact in float32."""
    narrow = [x.float() if isinstance(x, Tensor) and x.is_floating_point() else x for x in args]
    result = op(*narrow, **kwargs)
    for own, written in zip(args, narrow, strict=True):
        if own is not written:
            own.copy_(written)
    return args[0] if result is narrow[0] else result
