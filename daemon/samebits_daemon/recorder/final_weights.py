"""Finds the weights at a job's exit, if an op changed them after its last optimiser step.

It refers to their storages and not to the tensors, because `swap_tensors` refuses a tensor that has
a weak reference.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef

_MARK = "_samebits_weights"


class _Weight(NamedTuple):
    storage: StorageWeakRef
    nbytes: int
    dtype: torch.dtype
    view: tuple[int, tuple[int, ...], tuple[int, ...]]  # its offset, shape and strides


class FinalWeights:
    def __init__(self) -> None:
        self._weights: list[_Weight] = []  # of all optimisers
        self._held: list[tuple[_Weight, UntypedStorage]] = []
        self._mark = object()

    def after_step(self, weights: Iterable[Tensor]) -> None:
        self._held = []
        for each in [x for x in weights if not self._is_weight(x)]:
            storage = each.untyped_storage()
            vars(storage)[_MARK] = self._mark
            view = (int(each.storage_offset()), tuple(each.shape), each.stride())
            self._weights.append(
                _Weight(StorageWeakRef(storage), storage.nbytes(), each.dtype, view)
            )

    def on_write(self, tensor: Tensor) -> None:
        """Keeps the weights until the next step, since a model is often freed before the exit."""
        if not self._held and self._is_weight(tensor):
            found = (UntypedStorage._new_with_weak_ptr(x.storage.cdata) for x in self._weights)
            self._held = [
                pair for pair in zip(self._weights, found, strict=True) if pair[1] is not None
            ]
            self._weights = [weight for weight, _ in self._held]

    def changed(self) -> Iterator[Tensor]:
        """All the weights if one has changed, and otherwise none."""
        for weight, storage in self._held:
            if storage.nbytes() == weight.nbytes:  # sharding may have freed it
                empty = torch.empty(0, dtype=weight.dtype, device=storage.device)
                yield empty.set_(storage, *weight.view)

    def _is_weight(self, tensor: Tensor) -> bool:
        return vars(tensor.untyped_storage()).get(_MARK) is self._mark
