"""The file format of frozen inputs and results. Reading it runs no code.

    "samebits" | header length, 8 bytes little-endian | JSON header | buffers

The header's `sizes` gives each buffer's length. The header and each buffer are padded to 16 bytes.
In frozen inputs a large buffer is empty, and the header's `large` names the file that has it.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from samebits_daemon.tensors.blob_store import Bytes

_MAGIC = b"samebits"
_ALIGNMENT = 16
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class LargeBuffer(NamedTuple):
    """An item of the header's `large`."""

    number: int  # among the buffers
    size: int  # in bytes
    digest: str  # of those bytes
    file: str  # the digest of its file, which is another one if the file's values must be converted
    file_dtype: str


def large_buffers(header: dict[str, Any]) -> list[LargeBuffer]:
    return [LargeBuffer(*each) for each in header.get("large", ())]


def whole_header(blob: Bytes) -> dict[str, Any]:
    """The header that the file would have if it held its large buffers itself."""
    header = unpack(blob)[0]
    for each in large_buffers(header):
        header["sizes"][each.number] = each.size
    header.pop("large", None)
    return header


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def pack(header: dict[str, Any], buffers: Sequence[Bytes]) -> list[Bytes]:
    """Return the file in parts, so that it can be hashed or written without copying."""
    parts: list[Bytes] = [_start(header, [len(buffer) for buffer in buffers])]
    for buffer in buffers:
        parts += [buffer, bytes(_padding(len(buffer)))]
    return parts


def streamed(
    header: dict[str, Any], sizes: Sequence[int], buffers: Iterable[Iterable[Bytes]]
) -> Iterator[Bytes]:
    """The same bytes as `pack` gives, from buffers that are made piece by piece."""
    yield _start(header, sizes)
    for pieces, size in zip(buffers, sizes, strict=True):
        yield from pieces
        yield bytes(_padding(size))


def _start(header: dict[str, Any], sizes: Sequence[int]) -> bytes:
    text = _ENCODER.encode({**header, "sizes": sizes}).encode()
    text += b" " * _padding(len(text))
    return _MAGIC + len(text).to_bytes(8, "little") + text


def unpack(blob: Bytes | bytearray) -> tuple[dict[str, Any], list[memoryview]]:
    view = memoryview(blob)
    if view[:8] != _MAGIC:
        raise ValueError("not a samebits tensor file")
    start = 16 + int.from_bytes(view[8:16], "little")
    header = json.loads(str(view[16:start], "utf-8"))
    buffers = []
    for size in header["sizes"]:
        buffers.append(view[start : start + size])
        start += size + _padding(size)
    return header, buffers
