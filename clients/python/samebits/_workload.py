"""The decorator for users' workload files. It imports no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Never, TypeVar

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
    skip: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Declare a function, or an `nn.Module`, as a workload. It is returned unchanged.

    Args:
        inputs: Returns the arguments, as a tuple of tensors and plain values. It is called once,
            and what it returns is frozen. Tensors with `requires_grad=True` get the gradient
            checks.
        dtypes: Make one case for each, converting the floating-point inputs. By default the
            inputs keep their own.
        name: The workload's name. By default the function's, or the name of the module's class.
        same_as: Another function of the same inputs that should agree, for the `variants` check.
        batch_dim: The dimension along which rows are independent, for the same check. A tuple
            gives it for each argument, with None for one that has no batch.
        skip: Checks that make no sense for it, such as "gradcheck" where it stops a gradient on
            purpose.
    """
    if positional:
        raise InvalidRequestError("write @samebits.workload(inputs=...) above the function")
    if same_as is not None and not callable(same_as):
        raise InvalidRequestError(f"same_as= takes a function, not {same_as!r}")
    dims = batch_dim if isinstance(batch_dim, tuple) else (batch_dim,)
    if not all(dim is None or type(dim) is int for dim in dims):
        raise InvalidRequestError(
            f"batch_dim= takes a number or a tuple of them, not {batch_dim!r}"
        )
    if not callable(inputs):
        raise InvalidRequestError(
            f"inputs= takes a function that returns the inputs, not a {type(inputs).__name__}"
        )
    several = isinstance(dtypes, Sequence) and not isinstance(dtypes, str)

    def declare(function: Function) -> Function:
        if not callable(function):
            raise InvalidRequestError(f"a workload must be callable, not {function!r}")
        own_name = getattr(function, "__name__", type(function).__name__)
        wanted = tuple(dtypes) if several else (dtypes,)
        skipped = (skip,) if isinstance(skip, str) else tuple(skip)
        declared.append(
            Declaration(name or own_name, function, inputs, wanted, same_as, batch_dim, skipped)
        )
        return function

    return declare
