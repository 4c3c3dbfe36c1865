"""Compares the runs of one case on the device that holds their outputs.

Only an output whose bits are new leaves its device, or is hashed.
"""

import torch
from torch import Tensor

from samebits_daemon.tensors.blob_store import Bytes, digest_of
from samebits_daemon.tensors.results import Output, pack_result
from samebits_daemon.torch_core.outputs import Tensors, dtype_name, materialised
from samebits_daemon.torch_core.packing import raw_bytes

Form = list[tuple[str, torch.dtype, torch.Size]]


class _Copy:
    """A run's outputs. The workload may return the same buffers next time, with other values."""

    def __init__(self, tensors: Tensors) -> None:
        self._form = _form(tensors)
        self._bits = [
            bytes(raw_bytes(each)) if each.is_cpu else _flat_bytes(each).clone()
            for each in tensors.values()
        ]

    def matches(self, tensors: Tensors) -> bool:
        return _form(tensors) == self._form and all(map(_same, self._bits, tensors.values()))

    def hosted(self) -> dict[str, Output]:
        return {
            name: Output(dtype_name(dtype), tuple(shape), _hosted(bits))
            for (name, dtype, shape), bits in zip(self._form, self._bits, strict=True)
        }


class DistinctResults:
    """Holds two runs however many differ: the first, and the last that was unlike it."""

    def __init__(self, first: Tensors) -> None:
        self._copies = [_Copy(_plain(first))]
        self.first = self._copies[0].hosted()
        self.counts = [1]  # how many runs gave each distinct result, in order of first appearance
        self._places = [0]  # of each copy's result in `counts`
        self._digests: dict[str, int] = {}  # likewise; empty until some bits have differed

    def add(self, tensors: Tensors) -> dict[str, Output] | None:
        """The result of a further run, if no earlier one gave it."""
        tensors = _plain(tensors)
        for copy, place in zip(self._copies, self._places, strict=True):
            if copy.matches(tensors):
                self.counts[place] += 1
                return None
        self._digests = self._digests or {digest_of(pack_result(self.first)): 0}
        del self._copies[1:]
        self._copies.append(_Copy(tensors))
        result = self._copies[1].hosted()
        # Bits may differ and the results still be the same, since all NaNs are one value.
        place = self._digests.setdefault(digest_of(pack_result(result)), len(self.counts))
        self._places[1:] = [place]
        if place < len(self.counts):
            self.counts[place] += 1
            return None
        self.counts.append(1)
        return result

    def close(self) -> tuple[str, ...]:
        """Frees the device's memory. Gives the digests of the results unlike the first."""
        self._copies = []
        return tuple(self._digests)[1:]


def _plain(tensors: Tensors) -> Tensors:
    return {name: materialised(tensor) for name, tensor in tensors.items()}


def _form(tensors: Tensors) -> Form:
    return [(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]


def _flat_bytes(tensor: Tensor) -> Tensor:
    if not tensor.numel():
        return tensor.new_empty(0, dtype=torch.uint8)
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _same(bits: bytes | Tensor, tensor: Tensor) -> bool:
    if isinstance(bits, bytes):  # of equal length; unlike `==`, this is a memcmp with a view
        return tensor.is_cpu and bits.startswith(raw_bytes(tensor))
    return tensor.device == bits.device and torch.equal(bits, _flat_bytes(tensor))


def _hosted(bits: bytes | Tensor) -> Bytes:
    return bits if isinstance(bits, bytes) else raw_bytes(bits.cpu())
