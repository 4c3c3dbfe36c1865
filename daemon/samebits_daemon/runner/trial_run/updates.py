"""Finds the outputs that are a small step from a given tensor, as `w - lr * g` is."""

import re
from collections.abc import Iterable

import torch
from torch import Tensor

from samebits_daemon.model.outputs import is_returned_tensor
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.torch_core.outputs import Tensors

_STEPS = re.compile(r"(_foreach_)?(add|sub|addcdiv|addcmul|lerp)|_fused_.*")
_SMALL = 1 / 8  # of the largest element
_FEWEST = 8  # elements: fewer may be near those of an input by chance


def updated_outputs(prepared: PreparedCase, results: Tensors, ops: Iterable[str]) -> dict[str, str]:
    """Maps each such output to the name of the tensor that it is near."""
    workload = prepared.workload
    # A new norm layer's output is near its input too, but it is no step. So require an op that
    # takes a step, or another form of the workload, which may have one.
    if not (any(map(_STEPS.fullmatch, ops)) or workload.reference or workload.same_as):
        return {}
    frozen, found = prepared.inputs.named(prepared.device)[1], {}
    for output, after in results.items():
        if is_returned_tensor(output) and after.numel() >= _FEWEST:
            steps = {name: _step(before, after) for name, before in frozen.items()}
            if near := [name for name, step in steps.items() if step <= _SMALL]:
                found[output] = min(near, key=steps.__getitem__)
    return found


def _step(before: Tensor, after: Tensor) -> float:
    alike = (before.shape, before.dtype) == (after.shape, after.dtype)
    dense = before.layout is after.layout is torch.strided
    if not (alike and dense and after.is_floating_point() and after.element_size() > 1):
        return torch.inf
    return float((after.detach() - before.detach()).abs().max() / before.detach().abs().max())
