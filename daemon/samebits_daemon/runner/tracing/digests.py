"""Digests of tensors and of an op's other arguments, quick enough to take for every op."""

import ctypes
import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.outputs import inexact, on_host
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.views import View

_SCALARS = (bool, int, float, complex, str)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_SUMMABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_SPARSEST = 4  # a view that uses less of the memory that it spans is copied
# One type for every length: ctypes takes longer to make a type than xxh3 to hash a small tensor.
_Memory = ctypes.c_char * (1 << 48)


class Digests:
    """A tensor's digest covers its dtype, shape and values, but not its layout or its NaNs' bits.

    Computing it can take a copy of the tensor. A hash of the raw memory needs none, and shows
    whether the digest is known already. The memory is hashed every time, since code outside torch
    may write to it.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def of(self, tensor: Tensor) -> int:
        if not _is_plain(tensor):
            if tensor.is_nested:
                return of_scalars([self.of(part) for part in tensor.unbind()])
            if tensor.is_meta:
                return 0
            tensor = on_host(tensor)
            if not _is_plain(tensor):  # a subclass need not keep its values in its own memory
                return int(digest_of(to_result({"": tensor}))[:16], 16)
        if (reach := _reach(tensor)) > _SPARSEST * tensor.numel():
            tensor, reach = tensor.contiguous(), tensor.numel()
        memory = _of_memory(tensor, reach)
        key = (memory, tensor.dtype, tensor.shape, tensor.stride())
        if (digest := self._known.get(key)) is None:
            if (plain := _with_one_nan(tensor).contiguous()) is not tensor:
                memory = _of_memory(plain, plain.numel())
            kind = f"{tensor.dtype}{tensor.shape}".encode()
            digest = self._known[key] = xxh3_64_intdigest(kind, memory)
        return digest


def _is_plain(tensor: Tensor) -> bool:
    """Whether its values can be read straight from the host's memory."""
    if type(tensor) not in _PLAIN_TYPES or not tensor.is_cpu or tensor.layout is not torch.strided:
        return False
    lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return not (lazy or tensor.is_nested or tensor.is_quantized)


def _reach(tensor: Tensor) -> int:
    """The elements from its first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return View(tensor.shape, tensor.stride(), 0).end


def _of_memory(tensor: Tensor, elements: int) -> int:
    if not elements:
        return 0
    memory = memoryview(_Memory.from_address(tensor.data_ptr()))
    return xxh3_64_intdigest(memory[: elements * tensor.element_size()])


def _with_one_nan(tensor: Tensor) -> Tensor:
    if not inexact(tensor) or (tensor.dtype in _SUMMABLE and not math.isnan(tensor.sum().item())):
        return tensor
    wide = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    wide = wide if wide.dtype in _SUMMABLE else wide.float()
    nans = wide.isnan()
    return wide.masked_fill(nans, math.nan) if nans.any() else tensor


def of_scalars(values: Any) -> int:
    """Devices, layouts and the like are left out: they say how to compute, and not what."""
    return xxh3_64_intdigest(repr(_scalars(values)).encode(errors="backslashreplace"))


def _scalars(values: Any) -> list[Any]:
    return [
        value if isinstance(value, _SCALARS) else _scalars(value)
        for value in values
        if isinstance(value, (*_SCALARS, tuple, list))
    ]
