"""Tensors on mapped memory. Python's own `mmap` would hold a file descriptor for each."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from samebits_daemon.tensors.blob_store import digest_of

READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_NO_RESERVE = 0x4000  # MAP_NORESERVE, since few of the pages are ever written

libc = ctypes.CDLL(None, use_errno=True)
_SPAN = (ctypes.c_void_p, ctypes.c_size_t)
libc.mmap.argtypes = [*_SPAN, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
libc.mmap.restype = ctypes.c_ssize_t
libc.munmap.argtypes = _SPAN
libc.madvise.argtypes = libc.mprotect.argtypes = [*_SPAN, ctypes.c_int]


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides samebits' own ops from whatever watches or transforms the workload's."""
    with _disable_current_modes(), torch._C._DisableFuncTorch(), torch.no_grad():
        yield


def mapped(size: int, dtype: torch.dtype, descriptor: int = -1, offset: int = 0) -> Tensor:
    """A flat tensor on `size` bytes of a file, or of zeros if no file is given.

    The kernel copies a page when it is written, so neither the file nor another tensor sees that.
    """
    flags = mmap.MAP_PRIVATE | _NO_RESERVE | mmap.MAP_ANONYMOUS * (descriptor < 0)
    if (address := libc.mmap(None, size, READ_AND_WRITE, flags, descriptor, offset)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = _at(address, size)
    weakref.finalize(memory, libc.munmap, address, size).atexit = False
    return torch.frombuffer(memory, dtype=dtype)


def storage_digest(storage: torch.UntypedStorage) -> str:
    """Of all the bytes of a storage on the host."""
    return digest_of([memoryview(_at(storage.data_ptr(), storage.nbytes())).cast("B")])


def users(storage: torch.UntypedStorage) -> int:
    """How many tensors are on this storage."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # the Python object holds one too


def _at(address: int, size: int) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * size).from_address(address)
