"""Finds the plain, strided memory that holds a tensor's values."""

import zlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch._C import _functorch

_PLAIN = (Tensor, torch.nn.Parameter)
_ROW_COMPRESSED = (torch.sparse_csr, torch.sparse_bsr)


def dense_parts(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Usually the tensors themselves. Of a DTensor, it gives the local shard."""
    for tensor in tensors:
        while _functorch.is_functorch_wrapped_tensor(tensor):  # as under `vmap`
            tensor = _functorch.get_unwrapped(tensor)
        if type(tensor) not in _PLAIN and torch._C._dispatch_keys(tensor).has(
            torch.DispatchKey.Python
        ):
            flatten = getattr(tensor, "__tensor_flatten__", None)
            inner = [getattr(tensor, name) for name in flatten()[0]] if flatten else []
            yield from dense_parts(each for each in inner if isinstance(each, Tensor))
        elif tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            yield from _unusual_parts(tensor)
        elif not (tensor.is_meta or tensor._is_zerotensor()):
            yield tensor


def _unusual_parts(tensor: Tensor) -> tuple[Tensor, ...]:
    if tensor.is_meta:
        return ()
    if tensor.is_nested:
        return (tensor.values(),)
    if tensor.is_quantized:
        return (tensor.int_repr(),)
    if tensor.is_mkldnn:
        return (tensor.to_dense(),)
    if tensor.is_sparse:
        return tensor._indices(), tensor._values()
    if tensor.layout in _ROW_COMPRESSED:
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def as_stored(tensor: Tensor) -> Tensor:
    """Without a conjugation or negation that torch has yet to apply."""
    if tensor.is_conj():
        tensor = tensor.conj()
    return torch._neg_view(tensor) if tensor.is_neg() else tensor


def in_memory_order(tensor: Tensor) -> tuple[Tensor, int]:
    """A view that is quick to read, and a checksum of how it was rearranged, or 0."""
    if tensor.is_contiguous():
        return tensor, 0
    shape, strides = tensor.shape, tensor.stride()
    dimensions = [at for at, size in enumerate(shape) if size != 1]
    order = sorted(
        (at for at in dimensions if strides[at] or not shape[at]), key=lambda at: -strides[at]
    )
    if order == dimensions:
        return tensor, 0
    view = tensor.as_strided([shape[at] for at in order], [strides[at] for at in order])
    return view, zlib.crc32(bytes(order)) & 0xFFFF | 1


def fills_its_memory(tensor: Tensor) -> bool:
    return tensor.nbytes >= tensor.untyped_storage().nbytes()
