"""What the dispatch modes share. They see every ATen op that a workload runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

Op = Any  # a torch._ops.OpOverload
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted"}
ALLOCATING |= {"new_empty", "new_empty_strided"}


class OpMode(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Op, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return self.run(func, args, kwargs or {})

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def call_and_see_inside(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Call the op. If it is a custom op, this mode also sees the ops that it is made of."""
        first = next(tensors_in(args), None)
        if op.namespace == "aten" or first is None or not _is_dense(first):
            return op(*args, **kwargs)
        backend = getattr(torch.DispatchKey, torch._C._dispatch_key_for_device(first.device.type))
        with self:
            return op.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)


def _is_dense(tensor: Tensor) -> bool:
    plain = type(tensor) in (Tensor, Parameter) and tensor.layout is torch.strided
    return plain and not (tensor.is_quantized or tensor.is_nested)


class Stack:
    """Several modes as one that can be entered again. The last sees each op first."""

    def __init__(self, modes: Sequence[AbstractContextManager[object]]) -> None:
        self._modes = modes

    def __enter__(self) -> None:
        for mode in self._modes:
            mode.__enter__()

    def __exit__(self, *failure: Any) -> None:
        for mode in reversed(self._modes):
            mode.__exit__(*failure)


@cache
def op_name(op: Op) -> str:
    """Such as `index_put`, for all its overloads and for its in-place form."""
    return str(op.overloadpacket.__name__).removesuffix("_")


@cache
def is_view(op: Op) -> bool:
    return bool(op.is_view) or torch.Tag.inplace_view in op.tags or op_name(op) == "_unsafe_view"


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif hasattr(value, "values") and isinstance(value, Mapping):  # the first test is faster
        yield from tensors_in(dict(value))


def written_by(op: Op, args: Args, kwargs: Kwargs) -> Iterator[Tensor]:
    """The arguments that the op changes in place."""
    return tensors_in([args[at] if at < len(args) else kwargs.get(n) for at, n in _written(op)])


def outputs_of(op: Op, args: Args, kwargs: Kwargs, result: Any) -> list[Tensor]:
    """What it returned, and what it changed without returning it."""
    made = (*tensors_in(result), *written_by(op, args, kwargs))
    return list({id(each): each for each in made}.values())


@cache
def _written(op: Op) -> list[tuple[int, str]]:
    arguments = enumerate(op._schema.arguments)
    return [(at, x.name) for at, x in arguments if x.alias_info and x.alias_info.is_write]


def arguments(op: Op, args: Args, kwargs: Kwargs) -> Kwargs:
    """Every argument by the name in the op's schema, defaults included."""
    defaults = _defaults(op)
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


@cache
def _defaults(op: Op) -> Kwargs:
    return {argument.name: argument.default_value for argument in op._schema.arguments}
