"""Plain values as JSON, for the arguments that go with a case's tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

_SEQUENCES: dict[str, Callable[[Any], Any]] = {"size": torch.Size, "tuple": tuple, "list": list}
_SPANS: dict[str, Callable[..., Any]] = {"slice": slice, "range": range}


def encode(value: Any, name: str, tensor: Callable[[torch.Tensor, str], int]) -> Any:
    """`tensor` takes each tensor with its name, and returns the number to refer to it by."""
    if isinstance(value, torch.Tensor):
        return {"tensor": tensor(value, name)}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return {"float": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if isinstance(value, tuple | list):
        kind = "size" if isinstance(value, torch.Size) else "tuple"
        items = [encode(item, f"{name}[{i}]", tensor) for i, item in enumerate(value)]
        return {"list" if isinstance(value, list) else kind: items}
    if isinstance(value, Mapping):
        pairs = value.items()
        return {"dict": [[encode(k, name, tensor), encode(v, f"{name}[{k!r}]", tensor)]
                         for k, v in pairs]}  # fmt: skip
    if isinstance(value, slice | range):
        bounds = (value.start, value.stop, value.step)
        return {type(value).__name__: [encode(bound, name, tensor) for bound in bounds]}
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": None}
    if value is Ellipsis:
        return {"ellipsis": None}
    if isinstance(value, torch.nn.Module):
        raise TypeError(
            f"{name} is a module, which cannot be frozen as an input: make it the workload, "
            "as in samebits.workload(inputs=...)(model)"
        )
    raise TypeError(
        f"{name} is a {type(value).__name__}, which cannot be frozen: use tensors, numbers, "
        "strings, dtypes, slices, and tuples, lists or dicts of them"
    )


def decode(node: Any, tensors: list[torch.Tensor], device: torch.device) -> Any:
    """A frozen `torch.device` comes back as the device under test."""
    if not isinstance(node, dict):
        return node
    ((kind, body),) = node.items()
    if kind == "tensor":
        return tensors[body]
    if kind in _SEQUENCES:
        return _SEQUENCES[kind]([decode(item, tensors, device) for item in body])
    if kind in _SPANS:
        return _SPANS[kind](*(decode(item, tensors, device) for item in body))
    match kind:
        case "float":
            return float.fromhex(body)
        case "complex":
            return complex(*map(float.fromhex, body))
        case "dict":
            return {decode(k, tensors, device): decode(v, tensors, device) for k, v in body}
        case "torch":
            return getattr(torch, body)
        case "device":
            return device
        case "ellipsis":
            return Ellipsis
    raise ValueError(f"frozen inputs hold a {kind!r}, which this version of samebits cannot read")
