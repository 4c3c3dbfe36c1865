"""Lets a pickle hold its tensors' own elements, and nothing else of their storages."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, _tensor, _utils

from samebits_daemon.torch_core.views import View, zeroed_outside

_ALIGNMENT = 1024  # bytes: 64 elements of any dtype, as frozen inputs keep it
# Each takes a storage and an offset first.
_FROM_A_STORAGE = (_utils._rebuild_tensor_v2, _utils._rebuild_tensor_v3, _utils._rebuild_qtensor)


class Storages:
    """Call `note` on every tensor first. Then `reduce` returns each tensor's pickled form."""

    def __init__(self) -> None:
        self._tensors: dict[torch.UntypedStorage, list[Tensor]] = defaultdict(list)
        self._cut: dict[torch.UntypedStorage, tuple[torch.UntypedStorage, int]] = {}

    def note(self, tensor: Tensor) -> None:
        if torch._C._has_storage(tensor) and not tensor.is_nested:
            self._tensors[tensor.untyped_storage()].append(tensor)

    def reduce(self, tensor: Tensor, protocol: int) -> Any:
        self.note(tensor)  # an object may make new tensors each time that it is pickled
        rebuild, arguments, *rest = tensor.__reduce_ex__(protocol)
        return rebuild, self._replaced(tensor, rebuild, arguments), *rest

    def _replaced(self, tensor: Tensor, rebuild: object, arguments: tuple[Any, ...]) -> Any:
        if rebuild is _tensor._rebuild_from_type_v2:  # a subclass, or a tensor with attributes
            inner, kind, inner_arguments, state = arguments
            return inner, kind, self._replaced(tensor, inner, inner_arguments), state
        if rebuild not in _FROM_A_STORAGE:  # a parameter or a sparse tensor: its parts come next
            return arguments
        if (whole := tensor.untyped_storage()) not in self._cut:
            self._cut[whole] = _cut(whole, self._tensors[whole])
        storage, start = self._cut[whole]
        offset = arguments[1] - start // tensor.element_size() if tensor.numel() else 0
        if isinstance(arguments[0], torch.TypedStorage):
            typed = torch.TypedStorage(wrap_storage=storage, dtype=tensor.dtype, _internal=True)
            return typed, offset, *arguments[2:]
        return storage, offset, *arguments[2:]


def _cut(storage: torch.UntypedStorage, tensors: list[Tensor]) -> tuple[torch.UntypedStorage, int]:
    """The part that the tensors span, with zeros between their elements, and where it starts."""
    views = [_in_bytes(tensor) for tensor in tensors if tensor.numel()]
    start = min((view.offset for view in views), default=0) // _ALIGNMENT * _ALIGNMENT
    end = max((view.end for view in views), default=0)
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    moved = [view._replace(offset=view.offset - start) for view in views]
    return zeroed_outside(whole[start:end].to("cpu", copy=True), moved).untyped_storage(), start


def _in_bytes(tensor: Tensor) -> View:
    size = tensor.element_size()
    strides = [step * size for step in tensor.stride()]
    return View((*tensor.shape, size), (*strides, 1), int(tensor.storage_offset()) * size)
