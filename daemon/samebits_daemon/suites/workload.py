"""A workload as a runner holds it, whichever suite it comes from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from samebits._workload import Declaration
from samebits.errors import InvalidRequestError
from samebits_daemon.model.cases import WorkloadInfo
from samebits_daemon.model.dtypes import parse_dtype


@dataclass(frozen=True)
class Sample:
    """One set of inputs."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: dict[str, torch.Tensor] = field(default_factory=dict)  # a module's parameters, buffers


@dataclass(frozen=True)
class Workload:
    info: WorkloadInfo
    call: Callable[[Sample], Any]
    samples: Callable[[str], Iterable[Sample]]  # given the dtype asked for, or ""


def from_declaration(declaration: Declaration, only: tuple[str, ...] | None = None) -> Workload:
    name, function = declaration.name, declaration.function
    if not isinstance(name, str) or not name.isprintable():
        raise InvalidRequestError(f"a workload's name must be printable text, not {name!r}")
    try:
        dtypes = tuple(dict.fromkeys(parse_dtype(str(dtype)) for dtype in declaration.dtypes))
    except InvalidRequestError as error:
        raise InvalidRequestError(f"workload {name}: {error}") from None

    def samples(_dtype: str) -> list[Sample]:
        made = declaration.inputs()
        if isinstance(made, torch.Tensor):
            made = (made,)
        if not isinstance(made, tuple | list | dict):
            raise TypeError(f"inputs must return a tuple of arguments, not {type(made).__name__}")
        state: dict[str, torch.Tensor] = {}
        if isinstance(function, torch.nn.Module):
            state = dict(function.named_parameters()) | dict(function.named_buffers())
        if isinstance(made, dict):
            return [Sample((), made, state)]
        return [Sample(tuple(made), {}, state)]

    def call(sample: Sample) -> Any:
        if isinstance(function, torch.nn.Module):
            return torch.func.functional_call(function, sample.state, sample.args, sample.kwargs)
        return function(*sample.args, **sample.kwargs)

    return Workload(WorkloadInfo(name=name, dtypes=dtypes, only=only), call, samples)
