"""Reads whether this thread is inside `torch.autocast`."""

import torch

from samebits_daemon.torch_core.outputs import dtype_name


def active_autocast() -> str:
    """The name of its dtype, or "" outside it. A card's setting comes before the CPU's."""
    kind = next(filter(torch.is_autocast_enabled, ("cuda", "xpu", "cpu")), None)
    return dtype_name(torch.get_autocast_dtype(kind)) if kind else ""
