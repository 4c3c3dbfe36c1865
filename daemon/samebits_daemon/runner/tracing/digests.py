"""Digests of tensors and of an op's other arguments, quick enough to take for every op."""

import ctypes
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from samebits_daemon.runner.outputs import to_result
from samebits_daemon.tensors.shelf import digest_of

_SCALARS = (bool, int, float, complex, str)


class Digests:
    """A tensor's digest covers what a result's does, so that layouts and NaNs' bits do not count.

    That can take a copy. Hashing its memory as it lies does not, and tells when the copy has been
    made before. The memory is hashed every time, since code outside torch may write to it.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def of(self, tensor: Tensor) -> int:
        if (key := _as_it_lies(tensor)) is None:
            return _by_value(tensor)
        if (digest := self._known.get(key)) is None:
            digest = self._known[key] = _by_value(tensor)
        return digest


def _as_it_lies(tensor: Tensor) -> Hashable | None:
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not plain or not tensor.is_cpu or tensor.is_nested or tensor.is_quantized:
        return None
    if tensor._is_zerotensor() or not (count := tensor.numel()):
        return None
    shape, strides = tensor.shape, tensor.stride()
    if not tensor.is_contiguous():
        reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if reach > 4 * count:
            return None
        count = reach
    memory = _Memory.from_address(tensor.data_ptr())
    digest = xxh3_64_intdigest(memoryview(memory)[: count * tensor.element_size()])
    return digest, tensor.dtype, shape, strides, tensor.is_conj(), tensor.is_neg()


# One type for every length: ctypes takes longer to make a type than xxh3 to hash a small tensor.
_Memory = ctypes.c_char * (1 << 48)


def _by_value(tensor: Tensor) -> int:
    if tensor.is_meta:
        return 0
    parts = tensor.unbind() if tensor.is_nested else (tensor,)
    digest = digest_of(to_result({str(index): part for index, part in enumerate(parts)}))
    return int(digest[:16], 16)


def of_scalars(values: Any) -> int:
    """Devices, layouts and the like are left out: they say how to compute, and not what."""
    return xxh3_64_intdigest(repr(_scalars(values)).encode(errors="backslashreplace"))


def _scalars(values: Any) -> list[Any]:
    return [
        value if isinstance(value, _SCALARS) else _scalars(value)
        for value in values
        if isinstance(value, (*_SCALARS, tuple, list))
    ]
