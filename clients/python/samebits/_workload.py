"""The decorator for users' workload files. It imports no torch."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, Never, TypeVar

from samebits._invariances import Invariance, Invariances, parse_invariances
from samebits.errors import InvalidRequestError

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    name: str
    function: Callable[..., Any]
    inputs: Callable[[], Any]
    dtypes: tuple[object, ...]
    same_as: Callable[..., Any] | None = None
    batch_dim: int | tuple[int | None, ...] | None = None
    skip: tuple[str, ...] = ()
    reference: Callable[..., Any] | None = None
    file: str = ""  # the one whose import declared it, with the line
    line: int = 0
    invariances: tuple[Invariance, ...] = ()


# A runner reads what a file added here while importing it. Marking the function instead would
# lose workloads that are declared in a loop, or that are torch's own built-in functions.
declared: list[Declaration] = []


def workload(
    *positional: Never,  # so that a bare `@workload` is told that it lacks `inputs`
    inputs: Callable[[], Any],
    dtypes: Sequence[object] = (),
    name: str | None = None,
    same_as: Callable[..., Any] | None = None,
    batch_dim: int | tuple[int | None, ...] | None = None,
    invariant: Invariances = (),
    skip: Sequence[str] = (),
    reference: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Declare a function, or an `nn.Module`, as a workload. It is returned unchanged.

    Args:
        inputs: Returns the arguments, as a tuple of tensors and plain values. It is called once
            in each sweep, and what it returns is frozen. Tensors with `requires_grad=True` get the
            gradient checks.
        dtypes: Make one case for each, converting the floating-point inputs. By default the
            inputs keep their own.
        name: The workload's name. By default the function's, or the name of the module's class.
        same_as: Another function of the same inputs that should agree, for the `variants` check.
        batch_dim: The dimension along which rows are independent, for the same check. A tuple
            gives it for each argument, with None for one that has no batch.
        invariant: What must not change the result, for the same check: any of "batch", "padding",
            "cache" and "training". `Batch`, `Padding` and `Cache` take options.
        skip: Checks that make no sense for it, such as "gradcheck" where a custom backward is
            not the derivative, on purpose. "accuracy" leaves out the comparison with a reference.
        reference: A function of the same inputs that computes the right result in float64, on a
            CPU. It is for a workload that cannot, as with most custom kernels.
    """
    if positional:
        raise InvalidRequestError("write @samebits.workload(inputs=...) above the function")
    require_forms(same_as, batch_dim, reference)
    invariances = parse_invariances(invariant)
    if not callable(inputs):
        raise InvalidRequestError(
            f"inputs= takes a function that returns the inputs, not a {type(inputs).__name__}"
        )

    def declare(function: Function) -> Function:
        declared.append(
            Declaration(
                name_of(function, name),
                function,
                inputs,
                several(dtypes),
                same_as,
                batch_dim,
                several(skip),
                reference,
                *_importing(),
                invariances,
            )
        )
        return function

    return declare


def require_forms(same_as: object, batch_dim: object, reference: object) -> None:
    for option, value in {"same_as": same_as, "reference": reference}.items():
        if value is not None and not callable(value):
            raise InvalidRequestError(f"{option}= takes a function, not {value!r}")
    dims = batch_dim if isinstance(batch_dim, tuple) else (batch_dim,)
    if not all(dim is None or type(dim) is int for dim in dims):
        raise InvalidRequestError(
            f"batch_dim= takes a number or a tuple of them, not {batch_dim!r}"
        )


def name_of(function: object, name: str | None) -> str:
    if not callable(function):
        raise InvalidRequestError(f"a workload must be callable, not {function!r}")
    return name or str(getattr(function, "__name__", type(function).__name__))


def several(values: Any) -> tuple[Any, ...]:
    """The values as a tuple. A single value becomes a tuple of one."""
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(values) if many else (values,)


def _importing() -> tuple[str, int]:
    """The file and line being imported, even if that line calls a helper in another file."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return (str(frame.f_globals.get("__file__", "")), frame.f_lineno) if frame else ("", 0)
