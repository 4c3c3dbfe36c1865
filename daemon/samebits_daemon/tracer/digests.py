"""Digests and sketches of tensors. They are made on the tensor's device, with no wait for it.

A tensor is read as rows of 1,024 elements, and each row as 64-bit words. The digest is the sum of
all words, each multiplied by a weight for its column and one for its row. The sum wraps around, so
it is exact in any order, and therefore the same on every device. Each word is first added to its
own upper bits. Otherwise the signs of two floats could flip together unseen.

The sketch is the same kind of sum in float32, with a few sets of weights. The distance between two
sketches estimates the distance between their tensors.
"""

import ctypes
import math
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from samebits_daemon.model.traces import SKETCH

_Number = TypeVar("_Number", int, Tensor)
_ROW = 1024
_SHIFT = 29
_MASK, _MASK_63 = 2**64 - 1, 2**63 - 1
_SMALL_ROWS = 16  # a tensor up to this size is copied, and digested together with others
_BUFFER_ROWS = 256
_ROWS_PER_THREAD, _ROWS_ON_A_CARD = 128, 8192  # at a time; on a CPU, they stay in the cache
_LARGEST = 1e18  # the sketch leaves out a row with a larger sum, such as one of a mask of -inf


def _weight(index: _Number) -> _Number:
    """A well-mixed odd number."""
    mixed = ((index + 1) * 0x1E3779B97F4A7C15) & _MASK_63
    mixed = ((mixed ^ (mixed >> 31)) * 0x3F58476D1CE4E5B9) & _MASK_63
    return (mixed ^ (mixed >> 29)) | 1


def _factor(weight: Any, number: int) -> Any:
    """A number from 0.5 to 1.5 in size, with either sign, from some bits of a weight."""
    bits = weight >> (8 + 10 * number)
    return ((bits & 1) * 2 - 1) * (((bits >> 1) & 255) + 128)


@lru_cache(4096)
def _weights_of_row(row: int) -> tuple[int, tuple[float, ...]]:
    weight = _weight(row + 8 * _ROW)
    return weight, tuple(_factor(weight, number) / 256 for number in range(SKETCH))


class Results(NamedTuple):
    """Both are indexed by the ticket that `Digests.add` returned."""

    digests: list[int]
    sketches: dict[int, list[float]]  # the norm, and then the projections


class Digests:
    """Call it where torch's modes, autograd and autocast are off, as they are inside a mode."""

    def __init__(self) -> None:
        self._queues: dict[tuple[torch.device, Any, torch.dtype], _Queue] = {}
        self._starts: list[int] = []  # of each ticket's sum

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, tensor: Tensor, sketch: bool = False) -> int:
        """Start on a strided tensor, in the order of its indices. Returns a ticket."""
        ticket, elements = len(self._starts), tensor.numel()
        self._starts.append(_start(tensor.dtype, elements))
        if not elements:
            return ticket
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        device = tensor.device
        key = (device, None if tensor.is_cpu else _stream(device), tensor.dtype)
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = _Queue(*key)
        queue.add(ticket, tensor, sketch)
        return ticket

    def send(self) -> "Transfer":
        """Start copying all results to the host. The next ticket is 0 again."""
        starts, self._starts = self._starts, []
        return Transfer(starts, [each.send() for each in self._queues.values() if each.has_work])


@lru_cache(4096)
def _start(dtype: torch.dtype, elements: int) -> int:
    return _weight(zlib.crc32(str(dtype).encode()) + (elements << 32))


def _stream(device: torch.device) -> Any:
    return torch.accelerator.current_stream(device) if device.type == _accelerator() else None


@cache
def _accelerator() -> str:
    device = torch.accelerator.current_accelerator()
    return device.type if device and device.type in ("cuda", "xpu") else ""


class _Sums(NamedTuple):
    """What one queue sends: first the sums of the small tensors' rows, then of large tensors."""

    rows: list[tuple[int, int, bool]]  # the ticket, the row's number and whether to sketch it
    large: list[tuple[int, bool]]
    digests: Tensor
    sketches: Tensor | None
    copied: Any  # an event of the device, or None


class Transfer:
    def __init__(self, starts: list[int], sums: list[_Sums]) -> None:
        self._starts, self._sums = starts, sums

    def is_ready(self) -> bool:
        return all(each.copied is None or each.copied.query() for each in self._sums)

    def results(self) -> Results:
        """Waits for the devices, unless it is ready."""
        digests, sketches = list(self._starts), dict[int, list[float]]()
        for sums in self._sums:
            if sums.copied is not None:
                sums.copied.synchronize()
            for ticket, digest, sketch in _parts(sums):
                digests[ticket] = (digests[ticket] + digest) & _MASK
                if sketch and (earlier := sketches.setdefault(ticket, sketch)) is not sketch:
                    earlier[0] = math.hypot(earlier[0], sketch[0])
                    earlier[1:] = [a + b for a, b in zip(earlier[1:], sketch[1:], strict=True)]
        return Results(digests, sketches)


def _parts(sums: _Sums) -> Iterator[tuple[int, int, list[float] | None]]:
    """What each row, and each large tensor, adds to its ticket's digest and sketch."""
    digests = iter(sums.digests.tolist())
    floats = iter([] if sums.sketches is None else sums.sketches.tolist())
    for ticket, row, sketch in sums.rows:
        weight, factors = _weights_of_row(row)
        value = next(floats, 0.0)
        wanted = sketch and abs(value) < _LARGEST
        part = [abs(value), *[value * factor for factor in factors]] if wanted else None
        yield ticket, next(digests) * weight, part
    for ticket, sketch in sums.large:
        yield ticket, next(digests), [next(floats) for _ in range(SKETCH + 1)] if sketch else None


class _Queue:
    """The work for one dtype on one stream of one device."""

    def __init__(self, device: torch.device, stream: Any, dtype: torch.dtype) -> None:
        self._device, self._stream, self._dtype = device, stream, dtype
        self._is_float = dtype.is_floating_point and not str(dtype).endswith("_x2")  # not packed
        self._words = _ROW * dtype.itemsize // 8
        with torch.inference_mode(False):
            shape = (_BUFFER_ROWS, self._words)
            self._buffer = torch.zeros(shape, dtype=torch.int64, device=device)
        self._elements = self._buffer.view(-1).view(dtype)
        columns = _weight(torch.arange(_ROW, device=device))
        self._column_weights = columns[: self._words]
        self._column_factors = _factor(columns, 0).float() / 256
        self._row_weights = self._row_factors = columns[:0]
        self._used = 0  # rows of the buffer
        self._forget()

    def _forget(self) -> None:
        self._rows: list[tuple[int, int, bool]] = []
        self._large: list[tuple[int, bool]] = []
        self._row_digests: list[Tensor] = []
        self._row_sketches: list[Tensor] = []
        self._digests: list[Tensor] = []
        self._sketches: list[Tensor] = []

    @property
    def has_work(self) -> bool:
        return bool(self._rows or self._large)

    def add(self, ticket: int, tensor: Tensor, sketch: bool) -> None:
        sketch, elements = sketch and self._is_float, tensor.numel()
        if elements <= _SMALL_ROWS * _ROW:
            self._copy(ticket, tensor, 0, sketch)
            return
        if tensor.storage_offset() * self._dtype.itemsize % 8 or not tensor.is_contiguous():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        rows, rest = divmod(elements, _ROW)
        if rest:
            self._copy(ticket, tensor.view(-1)[-rest:], rows, sketch)
        self._add_large(ticket, tensor.as_strided((rows, _ROW), (_ROW, 1)), sketch)

    def _copy(self, ticket: int, tensor: Tensor, first_row: int, sketch: bool) -> None:
        rows = -(-tensor.numel() // _ROW)
        if self._used + rows > _BUFFER_ROWS:
            self._sum_buffer()
        if tensor.is_cpu and tensor.is_contiguous():  # much quicker than an op
            address = self._buffer.data_ptr() + self._used * self._words * 8
            ctypes.memmove(address, tensor.data_ptr(), tensor.nbytes)
        else:
            start = self._used * _ROW
            self._elements[start : start + tensor.numel()].view(tensor.shape).copy_(tensor)
        self._used += rows
        self._rows += [(ticket, first_row + row, sketch) for row in range(rows)]

    def _sum_buffer(self) -> None:
        words, self._used = self._buffer[: self._used], 0
        self._row_digests.append(self._digest_rows(words))
        if self._is_float:
            self._row_sketches.append(self._sketch_rows(words.view(self._dtype)))
        words.zero_()

    def _digest_rows(self, words: Tensor) -> Tensor:
        return (words >> _SHIFT).add_(words).mul_(self._column_weights).sum(1)

    def _sketch_rows(self, rows: Tensor) -> Tensor:
        return torch.mv(rows.float(), self._column_factors)

    def _add_large(self, ticket: int, rows: Tensor, sketch: bool) -> None:
        count = len(rows)
        if count > len(self._row_weights):
            indices = torch.arange(8 * _ROW, 8 * _ROW + 2 * count, device=self._device)
            self._row_weights = _weight(indices)
            factors = [_factor(self._row_weights, number) for number in range(SKETCH)]
            self._row_factors = torch.stack(factors).float() / 256
        most = _ROWS_PER_THREAD * torch.get_num_threads() if rows.is_cpu else _ROWS_ON_A_CARD
        digests, sketches = [], []
        for block in rows.split(most) if count > most else (rows,):
            digests.append(self._digest_rows(block.view(torch.int64)))
            if sketch:
                sketches.append(self._sketch_rows(block))
        self._large.append((ticket, sketch))
        self._digests.append(_joined(digests).mul_(self._row_weights[:count]).sum(0, True))
        if sketch:
            sums = _joined(sketches)
            sums = sums.where(sums.abs() < _LARGEST, 0)
            norm = cast(Tensor, torch.linalg.vector_norm(sums, keepdim=True))
            self._sketches += (norm, torch.mv(self._row_factors[:, :count], sums))

    def send(self) -> _Sums:
        later = self._stream is not None
        with self._stream if later else nullcontext():
            if self._used:
                self._sum_buffer()
            digests = torch.cat(self._row_digests + self._digests).to("cpu", non_blocking=later)
            floats = self._row_sketches + self._sketches
            sketches = torch.cat(floats).to("cpu", non_blocking=later) if floats else None
            copied = self._stream.record_event() if later else None
        sums = _Sums(self._rows, self._large, digests, sketches, copied)
        self._forget()
        return sums


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if parts[1:] else parts[0]
