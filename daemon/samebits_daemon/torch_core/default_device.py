"""Puts the tensors that a workload makes on the device under test."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def default_device(device: torch.device) -> Iterator[None]:
    """Like `with device:`, but torch still takes its fused kernels for transformer inference.

    torch avoids them under any function mode, and `with device:` is one.
    """
    overrides = torch.overrides
    real = overrides.has_torch_function

    def without_this_mode(args: Iterable[Any]) -> bool:
        if overrides._get_current_function_mode() is not mode:
            return real(args)
        with overrides._pop_mode_temporarily():
            return real(args)

    with device:
        mode = overrides._get_current_function_mode_stack()[0]  # torch keeps it at the bottom
        overrides.has_torch_function = without_this_mode
        try:
            yield
        finally:
            overrides.has_torch_function = real
