"""Helper functions for writing the built-in suites."""

from collections.abc import Callable
from typing import Any

import torch

from samebits._workload import Declaration
from samebits_daemon.suites.workload import Workload, from_declaration

FLOAT32, NARROW = ("float32",), ("bfloat16", "float16")
COMMON_DTYPES = FLOAT32 + NARROW


def values(*shape: int, scale: float = 1.0, grad: bool = True) -> torch.Tensor:
    return (torch.randn(shape) * scale).requires_grad_(grad)


def indices(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape)


def define(
    name: str,
    function: Callable[..., Any],
    inputs: Callable[[], tuple[Any, ...] | torch.Tensor],
    dtypes: tuple[str, ...] = COMMON_DTYPES,
    *,
    batch_dim: int | None = None,
    only: bool = False,
) -> Workload:
    """A workload in these dtypes. Unless `only`, it can also be asked for in float64."""
    declaration = Declaration(name, function, inputs, dtypes, batch_dim=batch_dim)
    return from_declaration(declaration, dtypes if only else (*dtypes, "float64"))
