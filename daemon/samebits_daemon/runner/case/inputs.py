"""Frozen inputs: a sample as bytes, and fresh copies of it with the same strides and aliasing."""

import copy
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from samebits_daemon.runner.case.large_storages import (
    PIECE,
    Conversions,
    LargeStorage,
    StoredStorage,
)
from samebits_daemon.suites.workload import Sample
from samebits_daemon.tensors import container
from samebits_daemon.tensors.blob_store import BlobStore, Bytes
from samebits_daemon.torch_core import values
from samebits_daemon.torch_core.classes import Classes
from samebits_daemon.torch_core.outputs import dtype_name, inexact
from samebits_daemon.torch_core.packing import raw_bytes
from samebits_daemon.torch_core.state import attach_gradients
from samebits_daemon.torch_core.views import View, zeroed_outside

Convert = Callable[[Tensor], Tensor]
Arrange = Callable[[str, Tensor], Tensor]  # given a tensor with its name

ConvertLarge = Callable[[LargeStorage, int], LargeStorage | None]  # given it with its number

# Inputs up to this size are copied for each call, which then sees torch's usual allocator.
MAPPED_BYTES = 32 << 20
# Kernels choose their path by alignment, so a view keeps its offset modulo this many elements.
_ALIGNMENT = 64
_HOST = torch.device("cpu")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


@dataclass
class _Span:
    """The part of one storage that the inputs use, in elements."""

    number: int
    tensor: Tensor
    start: int
    end: int


class _Packer:
    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.spans: dict[tuple[int, torch.dtype], _Span] = {}
        self._seen: dict[int, tuple[int, Tensor]] = {}  # holds each tensor, so that ids stay unique

    def add(self, tensor: Tensor, name: str) -> int:
        if id(tensor) not in self._seen:
            if tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.is_mkldnn:
                raise TypeError(f"{name} cannot be frozen: only dense and sparse tensors can")
            describe = self._dense if tensor.layout is torch.strided else self._sparse
            entry = {"name": name, "shape": tensor.shape, **describe(tensor.detach(), name)}
            self.entries.append(entry | {"requires_grad": tensor.requires_grad})
            self._seen[id(tensor)] = (len(self.entries) - 1, tensor)
            if tensor.is_leaf and tensor.grad is not None:  # an optimiser's step reads it
                self.add(tensor.grad.detach(), f"{name}.grad")
        return self._seen[id(tensor)][0]

    def _dense(self, tensor: Tensor, _name: str) -> dict[str, Any]:
        conjugate = tensor.is_conj()
        tensor = (tensor.conj() if conjugate else tensor).resolve_neg()
        offset = int(tensor.storage_offset()) if tensor.numel() else 0
        start = offset - offset % _ALIGNMENT
        end = View(tensor.shape, tensor.stride(), offset).end if tensor.numel() else 0
        key = (tensor.untyped_storage().data_ptr(), tensor.dtype)
        span = self.spans.setdefault(key, _Span(len(self.spans), tensor, start, end))
        span.start, span.end = min(span.start, start), max(span.end, end)
        return {"storage": span.number, "strides": tensor.stride(), "offset": offset,
                "conjugate": conjugate}  # fmt: skip

    def _sparse(self, tensor: Tensor, name: str) -> dict[str, Any]:
        parts = [getattr(tensor, part)() for part in _SPARSE_PARTS[tensor.layout]]
        return {
            "layout": str(tensor.layout).removeprefix("torch."),
            "parts": [self.add(part, name) for part in parts],
            "coalesced": tensor.is_sparse and tensor.is_coalesced(),
        }


def pack_inputs(sample: Sample, convert: Convert | None = None) -> tuple[list[Bytes], list[str]]:
    """The sample as one file, and its tensors' dtypes. `convert` is applied to whole storages."""
    return pack_flats(*flattened(sample), convert)


def pack_flats(
    layout: dict[str, Any], flats: list[Tensor], convert: Convert | None
) -> tuple[list[Bytes], list[str]]:
    flats = [convert(flat) for flat in flats] if convert else flats
    dtypes = [dtype_name(flat.dtype) for flat in flats]
    return container.pack({"storages": dtypes, **layout}, list(map(raw_bytes, flats))), dtypes


def flattened(sample: Sample) -> tuple[dict[str, Any], list[Tensor]]:
    """The sample's layout as plain data, and the storages that it refers to."""
    packer = _Packer()
    args = [values.encode(v, f"input {i}", packer.add) for i, v in enumerate(sample.args)]
    kwargs = {k: values.encode(v, f"input {k}", packer.add) for k, v in sample.kwargs.items()}
    state = {k: values.encode(v, k, packer.add) for k, v in sample.state.items()}
    spans = list(packer.spans.values())
    for entry in packer.entries:
        if "storage" in entry:
            entry["offset"] -= spans[entry["storage"]].start
    flats = [s.tensor.as_strided((s.end - s.start,), (1,), s.start).cpu() for s in spans]
    layout = {"tensors": packer.entries, "args": args, "kwargs": kwargs, "state": state}
    return layout, _elements_only(flats, packer.entries)


def _elements_only(flats: list[Tensor], entries: list[dict[str, Any]]) -> list[Tensor]:
    views: list[list[View]] = [[] for _ in flats]
    for entry in entries:
        if "storage" in entry:
            views[entry["storage"]].append(View(entry["shape"], entry["strides"], entry["offset"]))
    return list(map(zeroed_outside, flats, views))


class FrozenInputs:
    def __init__(
        self,
        blob: Bytes,
        store: BlobStore | None = None,
        *,
        may_map: bool = True,
        classes: Classes | None = None,
    ) -> None:
        """`store` has the large storages, if the file names any. `classes` are the workload's."""
        self.classes = classes or {}
        self._header, buffers = container.unpack(bytearray(blob))
        self._has_gradients = any(e["name"].endswith(".grad") for e in self._header["tensors"])
        dtypes = [getattr(torch, name) for name in self._header["storages"]]
        self._flats: list[Tensor | LargeStorage] = [
            torch.frombuffer(buffer, dtype=dtype) if len(buffer) else torch.empty(0, dtype=dtype)
            for buffer, dtype in zip(buffers, dtypes, strict=True)
        ]
        self.mapped: list[StoredStorage] = []
        if "large" in self._header:
            self._open_large(store, dtypes, may_map)

    def _open_large(
        self, store: BlobStore | None, dtypes: list[torch.dtype], may_map: bool
    ) -> None:
        if store is None:
            raise ValueError("these inputs have large storages, and no store was given")
        large, conversions = container.large_buffers(self._header), Conversions()
        opened = [StoredStorage(store, each, dtypes[each.number], conversions) for each in large]
        self.mapped = opened if may_map and sum(each.size for each in opened) > MAPPED_BYTES else []
        for each in opened:
            self._flats[each.buffer.number] = each if self.mapped else each.read().clone()
        self._sources: WeakKeyDictionary[torch.UntypedStorage, LargeStorage] = WeakKeyDictionary()

    def verify(self) -> None:
        """Raises DamagedTensorError if a mapped storage has changed since it was opened."""
        for each in self.mapped:
            each.verify()

    @property
    def largest(self) -> float:
        """The largest finite magnitude among its floating-point values."""
        whole = (flat for flat in map(_read, self._flats) if inexact(flat) and len(flat))
        flats = (
            f
            if f.element_size() > 4
            else f.to(torch.complex64 if f.is_complex() else torch.float32)
            for flat in whole
            for f in flat.split(PIECE)
        )
        return max((float(flat.abs().nan_to_num(0, 0).max()) for flat in flats), default=0.0)

    def converted(self, convert: Convert, large: ConvertLarge | None = None) -> "FrozenInputs":
        """`convert` is applied to whole storages, on the host.

        `large` is asked first about each mapped storage, and may return one that takes no memory.
        """
        other = copy.copy(self)
        other._flats = [
            (large and isinstance(flat, LargeStorage) and large(flat, number))
            or convert(_read(flat))
            for number, flat in enumerate(self._flats)
        ]
        return other

    def storages_of(self, names: Container[str]) -> set[int]:
        """The numbers of the storages that these tensors are on."""
        entries = self._header["tensors"]
        return {each["storage"] for each in entries if each["name"] in names and "storage" in each}

    def frozen_values(self, given: Mapping[str, Tensor]) -> dict[str, Callable[[], Tensor]]:
        """For each tensor on a mapped storage, a function that gives its frozen values.

        Ask before a call, and call the functions after it. That saves copying the tensor to see
        whether the call changes it.
        """
        if not self.mapped:
            return {}

        @cache
        def frozen(storage: torch.UntypedStorage) -> Tensor | None:
            large = self._sources[storage]
            return None if large.is_unchanged(storage) else large.read().to(storage.device)

        def values_of(alias: Tensor) -> Tensor:
            if (flat := frozen(alias.untyped_storage())) is None:
                return alias
            return flat.as_strided(alias.shape, alias.stride(), alias.storage_offset())

        return {
            name: partial(values_of, tensor.detach())
            for name, tensor in given.items()
            if _is_plain(tensor) and (large := self._sources.get(tensor.untyped_storage()))
            if large.dtype is tensor.dtype
        }

    def fresh(
        self,
        device: torch.device,
        replace: Mapping[str, Tensor] | None = None,
        arrange: Arrange | None = None,
    ) -> tuple[Sample, dict[str, Tensor]]:
        """A new copy of the sample, and those of its tensors that require gradients, by name.

        `replace` has tensors to use in place of some of those. `arrange` is applied to every
        tensor.
        """
        tensors, leaves = self._tensors(device, replace, arrange)
        return self._sample(tensors, device), leaves

    def by_name(self) -> tuple[Sample, dict[str, Tensor]]:
        """A new copy of the sample on the host, and all of its tensors."""
        # These go into reproducers, and inputs in store format 1 may hold more than their elements.
        other = copy.copy(self)
        other._flats = [*_elements_only(list(map(_read, self._flats)), self._header["tensors"])]
        return other.named(_HOST)

    def named(
        self, device: torch.device, arrange: Arrange | None = None
    ) -> tuple[Sample, dict[str, Tensor]]:
        """Like `fresh`, with all of its tensors."""
        tensors, _ = self._tensors(device, None, arrange)
        return self._sample(tensors, device), self._by_name(tensors)

    def _by_name(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        # A sparse tensor comes after its parts, which share its name.
        return dict(zip((each["name"] for each in self._header["tensors"]), tensors, strict=True))

    def _tensors(
        self, device: torch.device, replace: Mapping[str, Tensor] | None, arrange: Arrange | None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        flats = [
            self._fresh_large(f, device)
            if isinstance(f, LargeStorage)
            else (f.clone() if device == _HOST else f.to(device))
            for f in self._flats
        ]
        tensors: list[Tensor] = []
        leaves: dict[str, Tensor] = {}
        for entry in self._header["tensors"]:
            name, tensor = entry["name"], _build(entry, flats, tensors)
            if arrange:
                tensor = arrange(name, tensor).detach()
            if entry["requires_grad"]:
                tensor = replace[name] if replace and name in replace else tensor.requires_grad_()
                leaves[name] = tensor
            tensors.append(tensor)
        if self._has_gradients and not replace:
            attach_gradients(self._by_name(tensors))
        return tensors, leaves

    def _fresh_large(self, large: LargeStorage, device: torch.device) -> Tensor:
        flat = large.fresh(device)
        if _is_plain(flat):
            self._sources[flat.untyped_storage()] = large
        return flat

    def _sample(self, tensors: list[Tensor], device: torch.device) -> Sample:
        header, decode = self._header, partial(values.decode, classes=self.classes)
        args = tuple([decode(node, tensors, device) for node in header["args"]])
        kwargs = {name: decode(node, tensors, device) for name, node in header["kwargs"].items()}
        state = {name: decode(node, tensors, device) for name, node in header["state"].items()}
        return Sample(args, kwargs, state)


def _read(flat: Tensor | LargeStorage) -> Tensor:
    return flat.read() if isinstance(flat, LargeStorage) else flat


def _is_plain(tensor: Tensor) -> bool:
    dense = type(tensor) is Tensor and tensor.layout is torch.strided
    return dense and torch._C._has_storage(tensor) and not tensor.is_conj()


def self_contained(tensors: Mapping[str, Tensor]) -> set[str]:
    """The tensors that fill a storage of their own, so that a copy keeps their layout."""
    strided = {name: t for name, t in tensors.items() if t.layout is torch.strided}
    users = Counter(t.untyped_storage().data_ptr() for t in strided.values())
    return {
        name
        for name, t in strided.items()
        if not t.numel()
        or (
            users[t.untyped_storage().data_ptr()] == 1
            and not (t.storage_offset() or t.is_conj())
            and t.stride() == torch.empty_like(t, device="meta").stride()
        )
    }


def _build(entry: dict[str, Any], flats: list[Tensor], earlier: list[Tensor]) -> Tensor:
    shape = entry["shape"]
    if "storage" in entry:
        tensor: Tensor = flats[entry["storage"]].as_strided(
            shape, entry["strides"], entry["offset"]
        )
        return (tensor.conj() if entry["conjugate"] else tensor).detach()
    parts = [earlier[number] for number in entry["parts"]]
    if entry["layout"] == "sparse_coo":
        return torch.sparse_coo_tensor(
            parts[0], parts[1], shape, is_coalesced=entry["coalesced"], check_invariants=False
        )
    layout = getattr(torch, entry["layout"])
    return torch.sparse_compressed_tensor(
        parts[0], parts[1], parts[2], shape, layout=layout, check_invariants=False
    )
