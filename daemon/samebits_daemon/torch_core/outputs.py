"""Finds the tensors in what a workload returned, and gives each a name."""

import dataclasses
import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.model.outputs import text_name

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def named_tensors(value: Any, name: str = "output") -> Iterator[tuple[str, Tensor]]:
    """For example, a tuple of two tensors gives `output[0]` and `output[1]`."""
    np = sys.modules.get("numpy")
    if isinstance(value, Tensor) and not value.is_nested:
        yield name, value
    elif isinstance(value, Tensor | tuple | list):
        items = value.unbind() if isinstance(value, Tensor) else value
        for index, item in enumerate(items):
            yield from named_tensors(item, f"{name}[{index}]")
    elif isinstance(value, Mapping):
        # Sorted, since a dict built from a set has another order in every process.
        for key in sorted(value, key=repr):
            yield from named_tensors(value[key], f"{name}[{key!r}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from named_tensors(getattr(value, field.name), f"{name}.{field.name}")
    elif any(kind.__module__ == "transformers.cache_utils" for kind in type(value).__mro__):
        # A Hugging Face cache, or one of its layers. The rest of it says how to store tensors.
        for attribute, item in vars(value).items():
            if isinstance(item, Tensor | list) or "Cache" in type(item).__name__:
                yield from named_tensors(item, f"{name}.{attribute}")
    elif np and isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        yield name, torch.from_numpy(np.array(value))
    elif type(value) in _NUMBERS:
        yield name, torch.tensor(value, dtype=_NUMBERS[type(value)], device="cpu")
    elif isinstance(value, str | bytes):
        yield text_name(name), text_digest(value)
    elif value is not None and not isinstance(value, torch.dtype):
        raise TypeError(
            f"{name} is a {type(value).__name__}: a workload returns tensors, numbers and strings, "
            "or tuples, lists, dicts and dataclasses of them"
        )


def text_digest(text: str | bytes) -> Tensor:
    """Leaves out names of dtypes and devices, which differ in the reference and between devices."""
    data = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    data = re.sub(rb"\b(b?float\d+|complex\d+|(cpu|cuda|xpu)(:\d+)?)\b", b"", data)
    return torch.tensor(int.from_bytes(hashlib.sha256(data).digest()[:6], "big"), device="cpu")


def has_nan(tensor: Tensor) -> bool:
    values = tensor.values() if tensor.is_nested else tensor
    return inexact(tensor) and bool(materialised(values).isnan().any())


def dense(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def materialised(tensor: Tensor) -> Tensor:
    """Detached and dense, with any lazy conjugation or negation applied."""
    if tensor._is_zerotensor():  # a gradient that autograd knows to be zero has no memory
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    tensor = dense(tensor.detach())
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def on_host(tensor: Tensor) -> Tensor:
    return materialised(tensor).cpu()
