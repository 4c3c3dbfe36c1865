"""Finds the outputs that depend on memory that nothing has written."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse

import torch
from torch import Tensor

from samebits_daemon.model.cases import Defect, DefectKind
from samebits_daemon.model.outputs import is_returned_tensor, is_update
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.ops import tensors_in
from samebits_daemon.torch_core.outputs import Tensors, has_nan, inexact, on_host

_MARK = 3.0  # a second fill value: a comparison hides a NaN, and `0 *` hides a number


@dataclass(frozen=True)
class Uninitialised:
    outputs: tuple[str, ...] = ()
    computed: tuple[str, ...] = ()  # those that are not simply a whole uninitialised tensor

    def defects(self, tensors: list[str], source: str) -> list[Defect]:
        kind = DefectKind.UNINITIALISED_MEMORY
        found = Defect(kind=kind, outputs=self.computed, tensors=tuple(tensors), source=source)
        return [found] if self.computed else []


def never_written(prepared: PreparedCase) -> list[str]:
    """The frozen tensors that were made from such memory. Freezing fills it with NaN."""
    if not prepared.workload.is_users:
        return []
    sample, tensors = prepared.inputs.named(prepared.device)
    suspects = {name: tensor for name, tensor in tensors.items() if has_nan(tensor)}
    own = prepared.workload.captured.tensors
    # A NaN may be meant in data, but not in a weight, nor in every element of a buffer.
    found = [
        name
        for name, tensor in suspects.items()
        if name in sample.state
        and (isinstance(own.get(name), torch.nn.Parameter) or on_host(tensor).isnan().all())
    ]
    if inputs := [name for name in suspects if name not in sample.state]:
        with Filling(0.0):
            (again,) = prepared.workload.samples("")
        found += [] if any(map(has_nan, tensors_in((again.args, again.kwargs)))) else inputs
    return found


def uninitialised(zeroed: Tensors, filled_with: Callable[[float], Tensors]) -> Uninitialised:
    """`zeroed` has the outputs when all such memory is zero. `filled_with` tries other values."""
    poisoned, marked = filled_with(math.nan), filled_with(_MARK)
    outputs, computed = [], []
    for name, tensor in zeroed.items():
        if any(name not in x or x[name].shape != tensor.shape for x in (poisoned, marked)):
            outputs.append(name)
            computed.append(name)
            continue
        zero, nan, mark = (on_host(x[name]) for x in (zeroed, poisoned, marked))
        depends = _depends(zero, nan, mark)
        if depends.any():
            outputs.append(name)
            copied = (zero == 0) & (mark == Filling.value_for(mark, _MARK))
            # It is normal to fill a buffer in parts. A returned tensor that is partly filled is a
            # defect.
            partly = is_returned_tensor(name) and not depends.all()
            computed += [name] * bool(partly or (depends & ~copied).any())
    # A call may fill such memory, and then only the difference from before depends on it.
    return Uninitialised(tuple(outputs), tuple(filterfalse(is_update, computed)))


def _depends(zero: Tensor, nan: Tensor, mark: Tensor) -> Tensor:
    if not inexact(zero):
        return (zero != nan) | (zero != mark)
    # The trial run has one thread, so nothing but the filling can move a number.
    return (zero.isnan() != nan.isnan()) | ((zero != mark) & ~zero.isnan())
