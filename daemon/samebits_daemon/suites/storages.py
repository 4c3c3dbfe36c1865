"""Lets a pickle hold its tensors' own elements, and nothing else of their storages."""

import ctypes
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, _tensor, _utils

from samebits_daemon.tensors.blob_store import LARGE_BYTES, Bytes
from samebits_daemon.torch_core.views import View, zeroed_outside

_ALIGNMENT = 1024  # bytes: 64 elements of any dtype, as frozen inputs keep it
# Each takes a storage and an offset first.
_FROM_A_STORAGE = (_utils._rebuild_tensor_v2, _utils._rebuild_tensor_v3, _utils._rebuild_qtensor)


def mapped(digest: str, size: int) -> torch.UntypedStorage:
    """A pickle names this function for each large storage, and its reader supplies its own."""
    raise NotImplementedError(f"the reader must map {size} bytes of the file {digest}")


class _Call:
    """It is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Storages:
    """Call `note` on every tensor first. Then `reduce` returns each tensor's pickled form.

    A large storage is left out of the pickle. It is given to `keep`, which returns its digest.
    """

    def __init__(self, keep: Callable[[Bytes], str]) -> None:
        self._keep = keep
        self._tensors: dict[torch.UntypedStorage, list[Tensor]] = defaultdict(list)
        self._cut: dict[torch.UntypedStorage, tuple[torch.UntypedStorage | _Call, int]] = {}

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
            part, start = _cut(whole, self._tensors[whole])
            self._cut[whole] = self._pickled(part), start
        storage, start = self._cut[whole]
        offset = arguments[1] - start // tensor.element_size() if tensor.numel() else 0
        if isinstance(storage, _Call) or isinstance(arguments[0], torch.TypedStorage):
            typed = partial(
                torch.TypedStorage, wrap_storage=storage, dtype=tensor.dtype, _internal=True
            )
            return _Call(typed) if isinstance(storage, _Call) else typed(), offset, *arguments[2:]
        return storage, offset, *arguments[2:]

    def _pickled(self, part: Tensor) -> torch.UntypedStorage | _Call:
        if len(part) < LARGE_BYTES:
            return part.clone().untyped_storage()
        # Not by `.numpy()`, after which the user's storage could never be resized.
        memory = (ctypes.c_char * len(part)).from_address(part.data_ptr())
        return _Call(mapped, self._keep(memoryview(memory).cast("B")), len(part))


def _cut(storage: torch.UntypedStorage, tensors: list[Tensor]) -> tuple[Tensor, int]:
    """The bytes that the tensors span, with zeros between their elements, and where it starts."""
    views = [_in_bytes(tensor) for tensor in tensors if tensor.numel()]
    start = min((view.offset for view in views), default=0) // _ALIGNMENT * _ALIGNMENT
    end = max((view.end for view in views), default=0)
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    moved = [view._replace(offset=view.offset - start) for view in views]
    return zeroed_outside(whole[start:end].cpu(), moved), start


def _in_bytes(tensor: Tensor) -> View:
    size = tensor.element_size()
    strides = [step * size for step in tensor.stride()]
    return View((*tensor.shape, size), (*strides, 1), int(tensor.storage_offset()) * size)
