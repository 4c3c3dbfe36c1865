"""Builds the arguments of a captured op from its entry in the index, and from its files."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.errors import InvalidRequestError
from samebits_daemon.model.captures import CapturedOp, Dense, Sparse, Storage
from samebits_daemon.suites.workload import Sample
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.views import View


def sample_of(entry: CapturedOp, files: BlobStore) -> Sample:
    try:
        flats = [_flat(each, files) for each in entry.storages]
        tensors: list[Tensor] = []
        for each in entry.tensors:
            tensors.append(
                _dense(each, flats) if isinstance(each, Dense) else _sparse(each, tensors)
            )
        args = tuple(_decoded(node, tensors) for node in entry.args)
        return Sample(args, {name: _decoded(node, tensors) for name, node in entry.kwargs.items()})
    except (ValueError, IndexError, RuntimeError) as error:
        raise InvalidRequestError(f"its entry in the capture is damaged: {error}") from None


def texts_in(entry: CapturedOp) -> Iterator[str]:
    waiting = [*entry.args, *entry.kwargs.values()]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, list):
            waiting += value


def _constant(name: str, kinds: Any) -> Any:
    if isinstance(value := vars(torch).get(name), kinds):
        return value
    raise UnsupportedError(f"torch {torch.__version__} has no dtype or layout named {name!r}")


def _flat(storage: Storage, files: BlobStore) -> Tensor:
    dtype = _constant(storage.dtype, torch.dtype)
    if storage.file is None or not storage.bytes:
        return torch.zeros(storage.bytes, dtype=torch.uint8).view(dtype)
    files.verify(storage.file)
    if files.size(storage.file) != storage.bytes:
        raise ValueError("a storage and its file differ in size")
    path = files.path(storage.file)  # it is mapped privately, and so is neither copied nor changed
    return torch.from_file(path, shared=False, size=storage.bytes, dtype=torch.uint8).view(dtype)


def _dense(entry: Dense, flats: list[Tensor]) -> Tensor:
    flat = flats[entry.storage]
    # In Python's integers, since torch's own check can overflow.
    if all(entry.shape) and View(entry.shape, entry.strides, entry.offset).end > len(flat):
        raise ValueError("a tensor reaches beyond its storage")
    tensor = flat.as_strided(entry.shape, entry.strides, entry.offset)
    return tensor.conj() if entry.conjugate else tensor


def _sparse(entry: Sparse, earlier: list[Tensor]) -> Tensor:
    parts = [earlier[number] for number in entry.parts]
    if entry.layout == "sparse_coo":
        indices, values = parts
        return torch.sparse_coo_tensor(
            indices, values, entry.shape, is_coalesced=entry.coalesced, check_invariants=True
        )
    compressed, plain, values = parts
    layout = _constant(entry.layout, torch.layout)
    return torch.sparse_compressed_tensor(
        compressed, plain, values, entry.shape, layout=layout, check_invariants=True
    )


def _decoded(node: Any, tensors: list[Tensor]) -> Any:
    match node:
        case None | bool() | int() | str():
            return node
        case list():
            return [_decoded(each, tensors) for each in node]
        case {"tensor": int(number)}:
            return tensors[number]
        case {"float": str(text)}:
            return float.fromhex(text)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(float.fromhex(real), float.fromhex(imaginary))
        case {"torch": str(name)}:
            return _constant(name, (torch.dtype, torch.layout, torch.memory_format))
        case {"device": None}:
            return torch.device("cpu")  # freezing makes it the device under test
    raise ValueError(f"{str(node)[:80]!r} is no argument")
