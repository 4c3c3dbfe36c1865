"""Plain values as JSON, for the arguments that go with a case's tensors."""

import inspect
from collections import defaultdict, namedtuple
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from functools import partial
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from samebits_daemon.torch_core.classes import Classes, class_name, find_class
from samebits_daemon.torch_core.containers import made_of, no_default

AddTensor = Callable[[torch.Tensor, str], int]

_SEQUENCES: dict[str, Callable[[Any], Any]] = {"size": torch.Size, "tuple": tuple, "list": list}
_SPANS: dict[str, Callable[..., Any]] = {"slice": slice, "range": range}
PLAIN = (tuple, list, dict, torch.Size, MappingProxyType)
_FACTORIES = (bool, int, float, complex, str, tuple, list, dict, set)
_CONSTANTS = (ModuleType, type, int, float, str, torch.dtype)


def encode(value: Any, name: str, tensor: AddTensor) -> Any:
    """`tensor` takes each tensor with its name, and returns the number to refer to it by."""
    kind = type(value)
    if kind is PackedSequence:
        # Its batch sizes are not an input: torch needs them contiguous, and on the CPU.
        parts = [value.data, value.batch_sizes.tolist(), *value[2:]]
        return {"packed": _encode_plain(parts, name, tensor)}
    if kind is defaultdict:
        items = _encode_plain(value, name, tensor)
        return {"defaultdict": [items, _encode_factory(value.default_factory, name, tensor)]}
    if isinstance(value, Enum):
        return {"instance": [encode(value.value, name, tensor), class_name(kind), False]}
    if kind not in PLAIN and isinstance(value, tuple | list | Mapping):
        items = dict(value) if isinstance(value, Mapping) else list(value)
        _require_only_items(value, items, name)
        return {"instance": [encode(items, name, tensor), class_name(kind), has_only_fields(kind)]}
    return _encode_plain(value, name, tensor)


def has_only_fields(kind: Any) -> bool:
    """Whether it is a named tuple that adds no method."""
    if not hasattr(kind, "_make"):
        return False
    usual = dir(namedtuple("Usual", kind._fields, rename=True))
    return all(each in usual or each.startswith("__") for each in dir(kind))


def _require_only_items(value: Any, items: list[Any] | dict[Any, Any], name: str) -> None:
    """Its class and items must say all about it, or the workload would get another value."""

    def contents(container: Any) -> list[Any]:
        public = {k: v for k, v in getattr(container, "__dict__", {}).items() if k[:1] != "_"}
        held = dict(container) if isinstance(container, Mapping) else list(container)
        return [type(container), held, public, getattr(container, "default_factory", None)]

    with suppress(Exception):  # the constructor is the user's
        if contents(made_of(type(value), items)) == contents(value):
            return
    own = type(value).__name__
    raise TypeError(
        f"{name} is a {own}, which cannot be frozen, since {own}(its items) does not make an "
        f"equal one: pass a plain {type(items).__name__}, and make the {own} in the workload"
    )


def _encode_factory(factory: Any, name: str, tensor: AddTensor) -> Any:
    """Code cannot be frozen, but a function that always gives the same value can."""
    if factory is None or factory in _FACTORIES:
        return factory and factory.__name__
    if isinstance(factory, partial) and factory.func is deepcopy:  # it was frozen before
        return {"value": encode(factory(), f"{name}'s default", tensor)}
    with suppress(Exception):  # the function is the user's
        used = inspect.getclosurevars(factory) if isinstance(factory, FunctionType) else None
        outer = [*used.nonlocals.values(), *used.globals.values()] if used else [factory]
        if all(isinstance(each, _CONSTANTS) for each in outer):
            first, second = (encode(factory(), name, _digest) for _ in range(2))
            if first == second:
                return {"value": encode(factory(), f"{name}'s default", tensor)}
    return {"unfrozen": name}


def _digest(tensor: torch.Tensor, _name: str) -> int:
    if tensor.requires_grad:
        raise TypeError("a copy would get no gradient")
    return hash(str(tensor.tolist()))


def _encode_plain(value: Any, name: str, tensor: AddTensor) -> Any:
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


def decode(node: Any, tensors: list[torch.Tensor], device: torch.device, classes: Classes) -> Any:
    """A frozen `torch.device` comes back as the device under test."""
    if not isinstance(node, dict):
        return node
    ((kind, body),) = node.items()
    if kind == "tensor":
        return tensors[body]
    inner = partial(decode, tensors=tensors, device=device, classes=classes)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(inner, body))
    if kind in _SPANS:
        return _SPANS[kind](*map(inner, body))
    match kind:
        case "float":
            return float.fromhex(body)
        case "complex":
            return complex(*map(float.fromhex, body))
        case "dict":
            return {inner(key): inner(item) for key, item in body}
        case "torch":
            return getattr(torch, body)
        case "device":
            return device
        case "ellipsis":
            return Ellipsis
        case "instance":
            return made_of(find_class(body[1], classes, body[2]), inner(body[0]))
        case "defaultdict":
            return defaultdict(_decode_factory(body[1], inner), inner(body[0]))
        case "packed":
            data, sizes, *orders = inner(body)
            return made_of(PackedSequence, [data, torch.tensor(sizes, device="cpu"), *orders])
    raise ValueError(f"frozen inputs hold a {kind!r}, which this version of samebits cannot read")


def _decode_factory(node: Any, inner: Callable[[Any], Any]) -> Callable[[], Any] | None:
    match node:
        case {"value": value}:
            return partial(deepcopy, inner(value))
        case {"unfrozen": name}:
            return partial(no_default, name)
    return next((each for each in _FACTORIES if each.__name__ == node), None)
