"""Digests and sketches of tensors. They are made on the tensor's device, with no wait for it.

A small tensor is read as rows of 1,024 elements, and each row as 64-bit words. Its digest is the
sum of all words, each multiplied by a weight for its column and one for its row. The sum wraps
around, so it is exact in any order, and therefore the same on every device. Each word is first
added to its own upper bits. Otherwise the signs of two floats could flip together unseen.

That is too slow for a large tensor. Its words are read as a matrix with 509 columns, and the sums
of its rows and of its columns are digested as above. To go unseen, a change must cancel in every
row and every column, which takes at least four words at the corners of a rectangle.

The sketch is a weighted sum in float32, with a few sets of weights. The distance between two
sketches estimates the distance between their tensors.
"""

import ctypes
import math
import zlib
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
_BUFFER_ROWS = 128
_COLUMNS = 509  # a prime, so that the matrix lines up with no usual shape
_ROW_SUMS, _COLUMN_SUMS = 2**40, 2**41  # the numbers of their first rows
_ROWS_ON_A_CPU, _ROWS_ON_A_CARD = 256, 16_384  # that are converted to float32 at a time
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
        queue, sketch = self._queue(tensor), sketch and _has_sketch(tensor.dtype)
        if tensor.numel() <= _SMALL_ROWS * _ROW:
            queue.copy(ticket, tensor, 0, sketch)
        else:
            self._add_large(ticket, queue, tensor, sketch)
        return ticket

    def _add_large(self, ticket: int, queue: "_Queue", tensor: Tensor, sketch: bool) -> None:
        size = tensor.element_size()
        if tensor.storage_offset() * size % 8 or not tensor.is_contiguous():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        elements, width = tensor.numel(), _COLUMNS * 8 // size
        matrix = tensor.as_strided((elements // width, width), (width, 1)).view(torch.int64)
        sums, most = self._queue(matrix), _BUFFER_ROWS * _ROW
        for start in range(0, len(matrix), most):
            block = matrix[start : start + most] if len(matrix) > most else matrix
            sums.copy(ticket, block.sum(1), _ROW_SUMS + start // _ROW, False)
        sums.copy(ticket, _column_sums(matrix), _COLUMN_SUMS, False)
        rows = (elements - width) // _ROW  # what follows them includes all that the matrix lacks
        offset = tensor.storage_offset() + rows * _ROW
        queue.copy(ticket, tensor.as_strided((elements - rows * _ROW,), (1,), offset), rows, sketch)
        if sketch:
            queue.sketch(ticket, tensor.as_strided((rows, _ROW), (_ROW, 1)))

    def _queue(self, tensor: Tensor) -> "_Queue":
        device = tensor.device
        key = (device, None if tensor.is_cpu else _stream(device), tensor.dtype)
        return self._queues.get(key) or self._queues.setdefault(key, _Queue(*key))

    def send(self) -> "Transfer":
        """Start copying all results to the host. The next ticket is 0 again."""
        starts, self._starts = self._starts, []
        return Transfer(starts, [each.send() for each in self._queues.values() if each.has_work])


@lru_cache(4096)
def _start(dtype: torch.dtype, elements: int) -> int:
    return _weight(zlib.crc32(str(dtype).encode()) + (elements << 32))


def _column_sums(matrix: Tensor) -> Tensor:
    if len(matrix) < 256 or not matrix.is_cpu:
        return matrix.sum(0)
    most = len(matrix) // 16 * 16  # a CPU is twice as fast with longer rows
    partial = matrix[:most].view(-1, 16 * _COLUMNS).sum(0).view(16, _COLUMNS)
    return torch.cat([partial, matrix[most:]]).sum(0)


@cache
def _has_sketch(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and not str(dtype).endswith("_x2")  # which packs two in a byte


def _stream(device: torch.device) -> Any:
    return torch.accelerator.current_stream(device) if device.type == _accelerator() else None


@cache
def _accelerator() -> str:
    device = torch.accelerator.current_accelerator()
    return device.type if device and device.type in ("cuda", "xpu") else ""


class _Sums(NamedTuple):
    """What one queue sends: the sums of each copied row, and then the large tensors' sketches."""

    rows: list[tuple[int, int, bool]]  # the ticket, the row's number and whether to sketch it
    large: list[int]  # tickets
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
        results = Results(list(self._starts), {})
        for sums in self._sums:
            if sums.copied is not None:
                sums.copied.synchronize()
            _add_up(sums, results)
        return Results([digest & _MASK for digest in results.digests], results.sketches)


def _add_up(sums: _Sums, results: Results) -> None:
    digests, sketches = results
    # The norm and the projections of each copied row, and then of each large tensor.
    floats = [] if sums.sketches is None else sums.sketches.view(-1, SKETCH + 1).tolist()
    sketches.update(zip(sums.large, floats[len(sums.rows) :], strict=True))
    for at, ((ticket, row, sketch), digest) in enumerate(
        zip(sums.rows, sums.digests.tolist(), strict=True)
    ):
        weight, factors = _weights_of_row(row)
        digests[ticket] += digest * weight
        if sketch and (values := floats[at])[0] < _LARGEST:
            total = sketches.get(ticket) or sketches.setdefault(ticket, [0.0] * (SKETCH + 1))
            # The squares of tiny values underflow on the device, but their projections do not.
            norm = max(values[0], math.hypot(*values[1:]) / SKETCH)
            total[0] = math.hypot(total[0], norm)
            for number, factor in enumerate(factors, 1):
                total[number] += values[number] * factor


class _Queue:
    """The work for one dtype on one stream of one device."""

    def __init__(self, device: torch.device, stream: Any, dtype: torch.dtype) -> None:
        self._device, self._stream, self._dtype = device, stream, dtype
        self._words = _ROW * dtype.itemsize // 8
        with torch.inference_mode(False):
            shape = (_BUFFER_ROWS, self._words)
            self._buffer = torch.zeros(shape, dtype=torch.int64, device=device)
        self._elements = self._buffer.view(-1).view(dtype)
        columns = _weight(torch.arange(_ROW, device=device))
        self._column_weights = columns[: self._words]
        self._column_factors = [_factor(columns, number).float() / 256 for number in range(SKETCH)]
        self._row_factors = self._column_factors[0][None, :0]
        self._used = 0  # rows of the buffer
        self._forget()

    def _forget(self) -> None:
        self._rows: list[tuple[int, int, bool]] = []
        self._large: list[int] = []
        self._row_digests: list[Tensor] = []
        self._row_sketches: list[Tensor] = []
        self._sketches: list[Tensor] = []

    @property
    def has_work(self) -> bool:
        return bool(self._rows)

    def copy(self, ticket: int, tensor: Tensor, first_row: int, sketch: bool) -> None:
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
        self._row_digests.append((words >> _SHIFT).add_(words).mul_(self._column_weights).sum(1))
        if _has_sketch(self._dtype):
            # A tensor may have only one row, so each projection needs its own column factors.
            rows = words.view(self._dtype).float()
            projections = [torch.mv(rows, factors) for factors in self._column_factors]
            norms = torch.linalg.vector_norm(rows, dim=1)
            self._row_sketches.append(torch.stack([norms, *projections], 1).view(-1))
        words.zero_()

    def _sketch_rows(self, rows: Tensor) -> Tensor:
        most = _ROWS_ON_A_CPU if rows.is_cpu else _ROWS_ON_A_CARD
        if rows.dtype is torch.float32 or len(rows) <= most:
            return torch.mv(rows.float(), self._column_factors[0])
        return torch.cat([self._sketch_rows(block) for block in rows.split(most)])

    def sketch(self, ticket: int, rows: Tensor) -> None:
        count = len(rows)
        if count > self._row_factors.shape[1]:
            weights = _weight(torch.arange(8 * _ROW, 8 * _ROW + 2 * count, device=self._device))
            factors = [_factor(weights, number) for number in range(SKETCH)]
            self._row_factors = torch.stack(factors).float() / 256
        sums = self._sketch_rows(rows)
        sums = sums.where(sums.abs() < _LARGEST, 0)
        norm = cast(Tensor, torch.linalg.vector_norm(sums, keepdim=True))
        self._large.append(ticket)
        self._sketches += (norm, torch.mv(self._row_factors[:, :count], sums))

    def send(self) -> _Sums:
        later = self._stream is not None
        with self._stream if later else nullcontext():
            if self._used:
                self._sum_buffer()
            digests = torch.cat(self._row_digests).to("cpu", non_blocking=later)
            floats = self._row_sketches + self._sketches
            sketches = torch.cat(floats).to("cpu", non_blocking=later) if floats else None
            copied = self._stream.record_event() if later else None
        sums = _Sums(self._rows, self._large, digests, sketches, copied)
        self._forget()
        return sums
