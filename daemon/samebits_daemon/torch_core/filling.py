"""Gives new memory a known value."""

from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import ALLOCATING, Args, Kwargs, Op, OpMode, op_name, tensors_in


class Filling(OpMode):
    """Fills whatever `torch.empty` and its relatives return."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self._value = value

    @staticmethod
    def value_for(tensor: Tensor, value: float) -> float:
        """An integer may be an index, and so must stay small."""
        return value if tensor.is_floating_point() or tensor.is_complex() else int(value != 0)

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in(result) if op_name(op) in ALLOCATING else ():
            if tensor.layout is torch.strided:
                tensor.fill_(self.value_for(tensor, self._value))
        return result
