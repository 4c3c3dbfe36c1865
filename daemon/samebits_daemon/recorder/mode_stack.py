"""Puts a mode at the bottom of this thread's dispatch modes, where it disturbs no other."""

import torch

from samebits_daemon.torch_core.ops import OpMode


def set_active(mode: OpMode, active: bool) -> bool:
    """Returns whether it was active before."""
    count = torch._C._len_torch_dispatch_stack()
    popped = [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)]
    others = [each for each in reversed(popped) if each is not mode]
    for each in [mode, *others] if active else others:
        torch._C._push_on_torch_dispatch_stack(each)
    return len(others) < count
