"""A workload as a runner holds it, whichever suite it comes from."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from samebits._invariances import Invariance
from samebits._workload import Declaration, name_of
from samebits.errors import InvalidRequestError
from samebits.records import Check
from samebits_daemon.model.cases import Case, WorkloadInfo, parse_check
from samebits_daemon.model.dtypes import CONVERTIBLE, parse_dtype
from samebits_daemon.model.names import is_printable
from samebits_daemon.suites.neighbours import Neighbours
from samebits_daemon.torch_core.captured import Captured, module_state
from samebits_daemon.torch_core.classes import Classes


@dataclass(frozen=True)
class Sample:
    """One set of inputs."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: dict[str, torch.Tensor] = field(default_factory=dict)  # module and captured tensors


Call = Callable[[Sample], Any]


@dataclass(frozen=True, kw_only=True)
class CallParts:
    """What a workload's call is made of, so that a reproducer can write it out."""

    function: Callable[..., Any]
    same_as: Callable[..., Any] | None = None
    bound: bool = False  # whether `Captured` gives a module all its weights
    wrapper: Callable[..., Any] | None = None  # is given the function, and then the arguments
    afterwards: Callable[[Any], Any] | None = None  # is given what was returned
    completed: Callable[[Sample], Sample] = lambda sample: sample  # with arguments that are code


@dataclass(frozen=True, kw_only=True)
class Workload:
    info: WorkloadInfo
    samples: Callable[[str], Iterable[Sample]]  # given the dtype asked for, or ""
    typed: bool = False  # its samples come in that dtype, and are not converted
    function: Callable[[Case, Check], Call]
    call_parts: Callable[[Case, Check], CallParts]
    # Returns why a device cannot run a check of a case, if the suite knows, or "".
    lacks: Callable[[Case, Check, torch.device], str] = lambda *_: ""
    same_as: Call | None = None
    same_as_name: str = ""
    same_as_shares_state: bool = False
    own_state: frozenset[str] = frozenset()  # a module's parameters and buffers, by name
    captured: Captured = field(default_factory=lambda: Captured(None))
    batch_dim: int | tuple[int | None, ...] | None = None
    invariances: dict[str, Invariance] = field(default_factory=dict)  # by name
    skip: tuple[Check, ...] = ()
    skips_accuracy: bool = False
    reference: Call | None = None
    reference_state: frozenset[str] = frozenset()  # the names of the state that it uses
    is_users: bool = False
    classes: Classes = field(default_factory=dict)  # those that its inputs may have
    neighbours: Neighbours | None = None  # a function may import one when it is called


def _caller(function: Callable[..., Any], names: Collection[str] | None) -> Call:
    """A module is given the tensors of these names. Captured ones are bound before the call."""
    if names is None or not isinstance(function, torch.nn.Module):
        return lambda sample: function(*sample.args, **sample.kwargs)

    def call(sample: Sample) -> Any:
        state = {name: tensor for name, tensor in sample.state.items() if name in names}
        return torch.func.functional_call(function, state, sample.args, sample.kwargs)

    return call


def _arguments(made: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments in what `inputs` returned."""
    if isinstance(made, torch.Tensor | PackedSequence):
        return (made,), {}
    if isinstance(made, tuple | list):
        return tuple(made), {}
    if isinstance(made, Mapping):  # such as a tokenizer's output
        return (), dict(made)
    if isinstance(made, SimpleNamespace):  # from `samebits.check`, which takes both kinds
        return made.args, made.kwargs
    raise TypeError(f"inputs must return a tuple of arguments, not {type(made).__name__}")


def _described(function: Callable[..., Any]) -> str:
    """A function's name. A lambda has none, so it goes by its place."""
    if isinstance(function, partial):
        return _described(function.func)
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        code = function.__code__
        return f"the lambda at {Path(code.co_filename).name}:{code.co_firstlineno}"
    return name_of(function, None)


def from_declaration(declaration: Declaration, only: tuple[str, ...] | None = None) -> Workload:
    name, function = declaration.name, declaration.function
    if not isinstance(name, str) or not is_printable(name):
        raise InvalidRequestError(f"a workload's name must be printable text, not {name!r}")
    try:
        dtypes = tuple(
            dict.fromkeys(parse_dtype(str(each), CONVERTIBLE) for each in declaration.dtypes)
        )
        checks = [each for each in declaration.skip if str(each).strip().lower() != "accuracy"]
        skip = tuple(map(parse_check, checks))
    except InvalidRequestError as error:
        raise InvalidRequestError(f"workload {name}: {error}") from None

    other, reference = declaration.same_as, declaration.reference
    captured = Captured(function, other, reference) if declaration.file else Captured(None)

    def samples(_dtype: str) -> list[Sample]:
        captured.bind({})
        args, kwargs = _arguments(declaration.inputs())
        state = module_state(function) | {
            # The workload has no gradient for what only the other functions hold.
            name: tensor if name in captured.of_function else tensor.detach()
            for name, tensor in captured.tensors.items()
        }
        return [Sample(args, kwargs, state)]

    own = set(module_state(function))
    # `functional_call` would undo a buffer's replacement before anything could see it.
    bound = bool(declaration.file) and own <= captured.of_function
    call = _caller(function, None if bound else own)
    return Workload(
        info=WorkloadInfo(name=name, dtypes=dtypes, only=only),
        samples=samples,
        function=lambda *_: call,
        call_parts=lambda *_: CallParts(function=function, same_as=other, bound=bound),
        same_as=None if other is None else _caller(other, own),
        same_as_name="" if other is None else _described(other),
        same_as_shares_state=bool(own) and isinstance(other, torch.nn.Module),
        own_state=frozenset(own),
        captured=captured,
        batch_dim=declaration.batch_dim,
        invariances={each.name: each for each in declaration.invariances},
        skip=skip,
        skips_accuracy=len(skip) < len(declaration.skip),
        reference=None if reference is None else _caller(reference, own),
        reference_state=frozenset(captured.of_reference | (own & module_state(reference).keys())),
        is_users=bool(declaration.file),
    )
