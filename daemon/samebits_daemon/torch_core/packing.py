"""Turns named tensors into the bytes of a stored result."""

from collections.abc import Mapping

import torch
from torch import Tensor

from samebits_daemon.tensors.blob_store import Bytes
from samebits_daemon.tensors.results import Output, pack_result
from samebits_daemon.torch_core.outputs import dtype_name, on_host

_IN_NUMPY = {torch.float32, torch.float64, torch.int64, torch.bool}  # the commonest of them


def raw_bytes(tensor: Tensor) -> Bytes:
    """A dense CPU tensor's elements in row-major order."""
    if not tensor.numel():
        return b""
    tensor = tensor.contiguous()
    if tensor.dtype not in _IN_NUMPY:
        tensor = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    return tensor.numpy().data.cast("B")


def to_result(tensors: Mapping[str, Tensor]) -> list[Bytes]:
    hosted = {name: on_host(tensor) for name, tensor in tensors.items()}
    return pack_result(
        {n: Output(dtype_name(t.dtype), tuple(t.shape), raw_bytes(t)) for n, t in hosted.items()}
    )
