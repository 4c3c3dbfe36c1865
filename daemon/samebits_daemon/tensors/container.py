"""The file format of frozen inputs and results. Reading it runs no code.

    "samebits" | header length, 8 bytes little-endian | JSON header | buffers

The header's `sizes` gives each buffer's length. The header and each buffer are padded to 16 bytes.
"""

import json
from collections.abc import Sequence
from typing import Any

from samebits_daemon.tensors.blob_store import Bytes

_MAGIC = b"samebits"
_ALIGNMENT = 16
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def pack(header: dict[str, Any], buffers: Sequence[Bytes]) -> list[Bytes]:
    """Return the file in parts, so that it can be hashed or written without copying."""
    sizes = [len(buffer) for buffer in buffers]
    text = _ENCODER.encode({**header, "sizes": sizes}).encode()
    text += b" " * _padding(len(text))
    parts: list[Bytes] = [_MAGIC + len(text).to_bytes(8, "little") + text]
    for buffer, size in zip(buffers, sizes, strict=True):
        parts += [buffer, bytes(_padding(size))]
    return parts


def unpack(blob: bytes | bytearray) -> tuple[dict[str, Any], list[memoryview]]:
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
