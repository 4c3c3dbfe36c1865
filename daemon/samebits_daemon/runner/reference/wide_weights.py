"""Widens large weights for a reference, op by op where they would not all fit in float64.

The workload gets ordinary float64 tensors, with the usual strides and aliasing. But they have no
memory behind them, except while an op reads them. So the reference has the same bits either way.

A weight stays in memory once an op writes it, or once the workload asks for its memory, as
`.numpy()` does. Code that reads that memory in any other way crashes, and never reads wrong values.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from samebits_daemon.runner.case.large_storages import LargeStorage
from samebits_daemon.runner.case.mapping import (
    READ_AND_WRITE,
    libc,
    mapped,
    storage_digest,
    unobserved,
)
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, is_view, tensors_in, written_by
from samebits_daemon.torch_core.views import View

# Changes a piece of a storage in place. It is given the storage's number and the piece's.
Perturb = Callable[[Tensor, int, int], None]

PIECE = 1 << 16  # elements: few enough to stay in the cache, and whole pages in any dtype
_NO_ACCESS = 0
_RAW_ACCESS = ("numpy", "tolist", "data_ptr", "__dlpack__", "__repr__")


class WideStorage(LargeStorage):
    def __init__(self, narrow: LargeStorage, number: int, weights: "WideWeights") -> None:
        self.dtype, self._narrow, self._number = weights.dtype, narrow, number
        self.length = narrow.size // narrow.dtype.itemsize
        self.size, self._weights = self.length * self.dtype.itemsize, weights

    def read(self) -> Tensor:
        flat = mapped(self.size, self.dtype)
        libc.madvise(flat.untyped_storage().data_ptr(), self.size, mmap.MADV_HUGEPAGE)
        self._weights.add(flat.untyped_storage(), self)
        return flat

    def is_unchanged(self, storage: UntypedStorage) -> bool:
        return self._weights.is_unchanged(storage)

    def fill(self, storage: UntypedStorage, pieces: Iterable[int]) -> None:
        with unobserved():
            narrow = self._narrow.read()
            wide = torch.empty(0, dtype=self.dtype, device="cpu").set_(storage)
            for number in pieces:
                span = slice(number * PIECE, (number + 1) * PIECE)
                piece = wide[span].copy_(narrow[span])
                if self._weights.perturb:
                    self._weights.perturb(piece, self._number, number)


@dataclass
class _Memory:
    """The state of one copy of a wide storage."""

    source: WideStorage
    filled: set[int]  # the numbers of its pieces that have their values
    digest: str = ""  # of its first values, once it must stay in memory


class WideWeights:
    """The large weights of one reference run. Without `op_by_op` they all stay in memory."""

    def __init__(self, dtype: torch.dtype, perturb: Perturb | None, *, op_by_op: bool) -> None:
        self.dtype, self.perturb, self._op_by_op = dtype, perturb, op_by_op
        self._memories: WeakKeyDictionary[UntypedStorage, _Memory] = WeakKeyDictionary()

    def modes(self) -> list[OpMode]:
        """Put these last in a stack, so that the other modes find an op's weights in memory."""
        return [_Loading(self)] if self._op_by_op else []

    @contextmanager
    def active(self) -> Iterator[None]:
        """The weights may be used only inside this block, unless they were given to `keep`."""
        with ExitStack() as stack:
            for mode in self.modes():
                stack.enter_context(mode)
            for name in _RAW_ACCESS if self._op_by_op else ():
                stack.enter_context(_calling_first(self.keep, name))
            yield

    def add(self, storage: UntypedStorage, source: WideStorage) -> None:
        memory = self._memories[storage] = _Memory(source, set())
        if self._op_by_op:
            _empty(storage, memory)
        else:
            _keep(storage, memory)

    def is_unchanged(self, storage: UntypedStorage) -> bool:
        digest = self._memories[storage].digest
        return not digest or digest == storage_digest(storage)

    def keep(self, tensors: Iterable[Tensor]) -> None:
        """Those of them that are on a wide weight stay in memory from now on."""
        for _, storage, memory in self._emptied(tensors):
            _keep(storage, memory)

    @contextmanager
    def loaded(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        ours = []
        for tensor, storage, memory in self._emptied(tensors):
            if not memory.filled:  # or else a block around this one empties it
                ours.append((storage, memory))
            offset = int(tensor.storage_offset())
            piece = PIECE * self.dtype.itemsize // tensor.element_size()
            end = View(tensor.shape, tensor.stride(), offset).end if tensor.numel() else offset
            _fill(storage, memory, range(offset // piece, -(-end // piece)))
        try:
            yield
        finally:
            for storage, memory in ours:
                if not memory.digest:
                    _empty(storage, memory)

    def _emptied(
        self, tensors: Iterable[Tensor]
    ) -> Iterator[tuple[Tensor, UntypedStorage, _Memory]]:
        for tensor in tensors:
            while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                tensor = torch._C._functorch.get_unwrapped(tensor)
            if tensor.layout is torch.strided and torch._C._has_storage(tensor):
                memory = self._memories.get(storage := tensor.untyped_storage())
                if memory and not memory.digest:
                    yield tensor, storage, memory


def _fill(storage: UntypedStorage, memory: _Memory, pieces: range) -> None:
    if lacking := sorted(set(pieces) - memory.filled):
        step = PIECE * memory.source.dtype.itemsize
        start, end = pieces.start * step, min(pieces.stop * step, storage.nbytes())
        if libc.mprotect(storage.data_ptr() + start, end - start, READ_AND_WRITE):
            raise MemoryError(f"{(end - start) >> 20:,} MiB for a weight of the reference")
        memory.source.fill(storage, lacking)
        memory.filled.update(lacking)


def _keep(storage: UntypedStorage, memory: _Memory) -> None:
    _fill(storage, memory, range(-(-memory.source.length // PIECE)))
    memory.digest = storage_digest(storage)


def _empty(storage: UntypedStorage, memory: _Memory) -> None:
    libc.madvise(storage.data_ptr(), storage.nbytes(), mmap.MADV_DONTNEED)
    libc.mprotect(storage.data_ptr(), storage.nbytes(), _NO_ACCESS)
    memory.filled.clear()


class _Loading(OpMode):
    def __init__(self, weights: WideWeights) -> None:
        super().__init__()
        self._weights = weights

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if _reads_nothing(op):
            return op(*args, **kwargs)
        self._weights.keep(written_by(op, args, kwargs))
        with self._weights.loaded(tensors_in((args, kwargs))):
            return op(*args, **kwargs)


@cache
def _reads_nothing(op: Op) -> bool:
    """Under `inference_mode` a mode also sees ops such as `reshape`, which may copy."""
    may_copy = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return is_view(op) and not (may_copy or op._schema.is_mutable)


@contextmanager
def _calling_first(action: Callable[[list[Tensor]], None], method: str) -> Iterator[None]:
    """A TorchFunctionMode would do this too, but it turns off the fast paths of attention."""
    own, real = vars(Tensor).get(method), getattr(Tensor, method)

    @wraps(real)
    def replacement(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        action([tensor])
        return real(tensor, *args, **kwargs)

    setattr(Tensor, method, replacement)
    try:
        yield
    finally:
        if own:
            setattr(Tensor, method, own)
        else:
            delattr(Tensor, method)
