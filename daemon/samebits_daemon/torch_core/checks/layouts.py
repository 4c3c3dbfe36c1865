"""Other ways to give a workload its inputs: in another memory layout, or one row at a time."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def _channels_last(tensor: Tensor) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.clone(memory_format=formats.get(tensor.dim(), torch.preserve_format))


def _transposed(tensor: Tensor) -> Tensor:
    """Column-major, or row-major if it was column-major."""
    order = tuple(reversed(range(tensor.dim())))
    if tensor.permute(order).is_contiguous():
        return tensor.contiguous()
    return tensor.permute(order).contiguous().permute(order)


def _strided(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, tensor], -1)[..., 0]


def _misaligned(tensor: Tensor) -> Tensor:
    flat = tensor.flatten()
    return torch.cat([flat[:1], flat])[1:].view(tensor.shape)


def not_contiguous(tensor: Tensor) -> Tensor:
    """For an upstream gradient, whose layout is up to the op that follows."""
    transposed = _transposed(tensor)
    return _strided(tensor) if transposed.is_contiguous() and tensor.numel() > 1 else transposed


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "channels_last": _channels_last,
    "transposed": _transposed,
    "strided": _strided,
    "misaligned": _misaligned,
}


def one_row(tensor: Tensor, dim: int, row: int, repeated: bool = False) -> Tensor:
    """A batch of only this row. If `repeated`, a batch of the usual size, filled with this row."""
    alone = tensor.narrow(dim, row, 1)
    return tensor.clone().copy_(alone) if repeated else alone.clone()


def layouts_for(tensors: Iterable[Tensor]) -> list[str]:
    """Those that change at least one of these inputs."""
    ranks = {tensor.dim() for tensor in tensors if tensor.numel() > 1}
    changes = (ranks & {4, 5}, ranks - {1}, ranks, ranks)
    return [name for name, changed in zip(LAYOUTS, changes, strict=True) if changed]
