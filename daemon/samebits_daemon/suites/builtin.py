"""A small vocabulary for writing the built-in suites."""

from collections.abc import Callable
from typing import Any

import torch

from samebits._workload import Declaration
from samebits_daemon.suites.workload import Workload, from_declaration

COMMON_DTYPES = ("float32", "bfloat16", "float16")


def values(*shape: int, scale: float = 1.0, grad: bool = True) -> torch.Tensor:
    return (torch.randn(shape) * scale).requires_grad_(grad)


def indices(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape)


def define(
    name: str,
    function: Callable[..., Any],
    inputs: Callable[[], tuple[Any, ...]],
    dtypes: tuple[str, ...] = COMMON_DTYPES,
) -> Workload:
    """A workload in these dtypes. It can also be asked for in float64, and in no other."""
    return from_declaration(Declaration(name, function, inputs, dtypes), (*dtypes, "float64"))
