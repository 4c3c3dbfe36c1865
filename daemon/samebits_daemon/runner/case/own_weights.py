"""Frees the weights that a workload's file made as it was imported, where the store has them too.

Calls use the frozen weights, so the file's own would only double the runner's memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from samebits_daemon.runner.case.large_storages import StoredStorage
from samebits_daemon.runner.case.mapping import libc, storage_digest, users


def map_from_store(own: Iterable[Tensor], stored: Iterable[StoredStorage]) -> None:
    """Moves each storage whose bytes are those of a stored file onto a mapping of that file."""
    by_digest = {each.buffer.file: each for each in stored}
    by_storage: dict[torch.UntypedStorage, list[Tensor]] = defaultdict(list)
    for tensor in own:
        if tensor.is_cpu and tensor.layout is torch.strided:
            by_storage[tensor.untyped_storage()].append(tensor)
    sizes, files = {each.file_values().nbytes for each in by_digest.values()}, _mapped_files()
    while by_storage:
        storage, tensors = by_storage.popitem()
        # One from a mapped checkpoint takes no memory, and one that has other users would stay.
        is_mapped = any(storage.data_ptr() in each for each in files)
        if storage.nbytes() in sizes and users(storage) == len(tensors) and not is_mapped:
            _move(storage, tensors, by_digest)
    with suppress(AttributeError):  # another libc
        libc.malloc_trim(0)


def _move(
    storage: torch.UntypedStorage, tensors: list[Tensor], by_digest: Mapping[str, StoredStorage]
) -> None:
    found = by_digest.get(storage_digest(storage))
    if found and all(_is_plain(tensor, found.file_dtype) for tensor in tensors):
        flat = found.file_values()
        for tensor in tensors:
            tensor.data = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    return tensor.dtype is dtype and not (
        tensor.is_conj() or tensor.is_neg() or tensor.is_inference()
    )


def _mapped_files() -> list[range]:
    """The addresses at which this process has mapped a file."""
    rows = map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines())
    spans = (row[0].split(b"-") for row in rows if row[4] != b"0")
    return [range(int(start, 16), int(end, 16)) for start, end in spans]
