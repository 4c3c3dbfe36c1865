"""Stores frozen inputs with each large storage in a file of its own.

So a model's weights are stored once, whichever case they belong to. A case in another dtype names
the same files, and a runner converts them as it loads the case.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.model.cases import LargeInputs
from samebits_daemon.runner.case.inputs import Convert
from samebits_daemon.runner.case.large_storages import PIECE, converted_bytes
from samebits_daemon.tensors import container
from samebits_daemon.tensors.blob_store import LARGE_BYTES, Bytes, digest_of
from samebits_daemon.torch_core.outputs import dtype_name
from samebits_daemon.torch_core.packing import raw_bytes

_SOURCES = (torch.float32, torch.bfloat16, torch.float16)
_TARGETS = (*_SOURCES, torch.float64)


def has_large(flats: list[Tensor]) -> bool:
    return any(flat.nbytes >= LARGE_BYTES for flat in flats)


def sizes_after(convert: Convert, flats: list[Tensor]) -> tuple[list[torch.dtype], list[int]]:
    """The dtype and the bytes of each storage, once it is converted."""
    dtypes = [convert(flat[:0]).dtype for flat in flats]
    return dtypes, [len(flat) * dtype.itemsize for flat, dtype in zip(flats, dtypes, strict=True)]


def store_split(
    layout: dict[str, Any],
    flats: list[Tensor],
    convert: Convert,
    keep: Callable[[list[Bytes]], str],
) -> tuple[str, LargeInputs]:
    """Returns the digest that the inputs would have as one file, and where they are."""
    dtypes, sizes = sizes_after(convert, flats)
    header = {"storages": list(map(dtype_name, dtypes)), **layout}
    inline: list[Bytes] = [b""] * len(flats)
    large: list[container.LargeBuffer] = []

    def stored(number: int) -> Iterator[Bytes]:
        flat, dtype = flats[number], dtypes[number]
        if flat.nbytes < LARGE_BYTES:
            inline[number] = raw_bytes(convert(flat))
            yield inline[number]
            return
        if not _converts_alike_everywhere(flat, dtype):
            flat = convert(flat)
        file = keep([raw_bytes(flat)])
        digest = file if flat.dtype is dtype else digest_of(converted_bytes(flat, dtype))
        where = (file, dtype_name(flat.dtype))
        large.append(container.LargeBuffer(number, sizes[number], digest, *where))
        yield from converted_bytes(flat, dtype)

    whole = digest_of(container.streamed(header, sizes, map(stored, range(len(flats)))))
    return whole, LargeInputs(
        file=keep(container.pack(header | {"large": large}, inline)),
        storages=tuple(dict.fromkeys(each.file for each in large)),
        size=sum(sizes),
    )


def _converts_alike_everywhere(flat: Tensor, dtype: torch.dtype) -> bool:
    """CPUs differ in the NaN that they give, and a flag can flush subnormal numbers to zero."""
    if flat.dtype is dtype or flat.dtype not in _SOURCES or dtype not in _TARGETS:
        return False
    tiny = torch.finfo(torch.float32).tiny
    sizes = (piece.float().abs() for piece in flat.split(PIECE))
    return all(each.min() >= tiny or ((each >= tiny) | (each == 0)).all() for each in sizes)
