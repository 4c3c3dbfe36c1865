"""The large storages of frozen inputs. Each call gets its own, and yet none is copied for it."""

import mmap
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO

import torch
from torch import Tensor, UntypedStorage

from samebits_daemon.runner.case.mapping import libc, mapped, storage_digest, unobserved, users
from samebits_daemon.tensors.blob_store import BlobStore, Bytes, DamagedTensorError
from samebits_daemon.tensors.container import LargeBuffer
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.packing import raw_bytes
from samebits_daemon.tracer.digests import Digests

PIECE = 1 << 18  # elements that are worked on at a time, so that no temporary tensor is large


def converted_bytes(flat: Tensor, dtype: torch.dtype) -> Iterator[Bytes]:
    return (raw_bytes(piece.to(dtype)) for piece in flat.split(PIECE))


class LargeStorage(ABC):
    dtype: torch.dtype
    size: int  # in bytes

    @abstractmethod
    def read(self) -> Tensor:
        """A flat tensor on the host. What is written to it is seen nowhere else."""

    def fresh(self, device: torch.device) -> Tensor:
        """Like `read`, for a call on this device."""
        return self.read().to(device)

    @abstractmethod
    def is_unchanged(self, storage: UntypedStorage) -> bool:
        """Whether what `fresh` gave still has the same bits."""


class DeviceCopy:
    """Keeps a storage on a card for the next call, if nothing uses it and its bits are the same."""

    def __init__(self) -> None:
        self._kept: Tensor | None = None
        self._checksum: int | None = None

    def take(self, upload: Callable[[], Tensor]) -> Tensor:
        if self._kept is None or not self._is_free(self._kept.untyped_storage()):
            self._kept = None  # first, since the card may not have room for both
            flat = upload()
            if type(flat) is not Tensor:  # a backend written in Python has no storage to look at
                return flat
            self._kept = flat
            if self._checksum is None:
                self._checksum = _checksum(flat.untyped_storage())
        return self._kept.detach()

    def is_unchanged(self, storage: UntypedStorage) -> bool:
        return _checksum(storage) == self._checksum

    def _is_free(self, storage: UntypedStorage) -> bool:
        return users(storage) == 1 and self.is_unchanged(storage)


def _checksum(storage: UntypedStorage) -> int:
    """It is computed on the storage's device."""
    with unobserved():
        digests = Digests()
        digests.add(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
        return digests.send().results().digests[0]


class Conversions:
    """One file in memory for a case's converted storages, so that they can be mapped too."""

    @cached_property
    def file(self) -> BinaryIO:
        if hasattr(os, "memfd_create"):
            return os.fdopen(os.memfd_create("samebits"), "w+b")
        return tempfile.TemporaryFile()

    def add(self, flat: Tensor, dtype: torch.dtype) -> int:
        """Returns its offset in the file."""
        offset = self.file.seek(-self.file.tell() % mmap.ALLOCATIONGRANULARITY, os.SEEK_CUR)
        self.file.writelines(converted_bytes(flat, dtype))
        self.file.flush()
        return offset

    def __del__(self) -> None:
        if "file" in vars(self):
            self.file.close()


class StoredStorage(LargeStorage):
    """A storage that is mapped from its file in a blob store. Making one verifies it."""

    def __init__(
        self, store: BlobStore, buffer: LargeBuffer, dtype: torch.dtype, conversions: Conversions
    ) -> None:
        self.buffer, self.dtype, self.size = buffer, dtype, buffer.size
        self.file_dtype: torch.dtype = getattr(torch, buffer.file_dtype)
        self._store, self._conversions, self._on_device = store, conversions, DeviceCopy()
        self._offset: int | None = None
        store.verify(buffer.file)
        if buffer.file != buffer.digest:
            self._offset = conversions.add(self.file_values(), dtype)
            if not self.is_unchanged(self.read().untyped_storage()):
                raise UnsupportedError(
                    f"this CPU converts its inputs from {buffer.file_dtype} to other bits than the "
                    "CPU that froze them"
                )

    def file_values(self) -> Tensor:
        """Like `read`, before any conversion."""
        size = self.size // self.dtype.itemsize * self.file_dtype.itemsize
        with self._store.opened(self.buffer.file) as file:
            if os.fstat(file.fileno()).st_size != size:  # reading past its end would be a SIGBUS
                self._store.verify(self.buffer.file)
            return mapped(size, self.file_dtype, file.fileno())

    def read(self) -> Tensor:
        if self._offset is None:
            return self.file_values()
        return mapped(self.size, self.dtype, self._conversions.file.fileno(), self._offset)

    def fresh(self, device: torch.device) -> Tensor:
        if device.type == "cpu":
            return self.read()
        with unobserved():
            return self._on_device.take(lambda: self.read().to(device))

    def is_unchanged(self, storage: UntypedStorage) -> bool:
        if storage.device.type != "cpu":
            return self._on_device.is_unchanged(storage)
        if storage_digest(storage) != self.buffer.digest:
            return False
        # The file has the same bytes. Without this, each live mapping counts as resident memory.
        libc.madvise(storage.data_ptr(), storage.nbytes(), mmap.MADV_DONTNEED)
        return True

    def verify(self) -> None:
        """All calls share its pages, so a bit that flips in one of them would reach them all."""
        if not self.is_unchanged(self.read().untyped_storage()):
            self._store.verify(self.buffer.file)
            raise DamagedTensorError(f"stored tensor {self.buffer.file} changed in memory")
