"""Finds what a module does in eval mode that it should not: draw random numbers, or change."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from samebits_daemon.model.cases import Defect, DefectKind, Draw
from samebits_daemon.model.outputs import state_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.state import same_bits


def changed_buffers(prepared: PreparedCase, results: Tensors) -> list[Defect]:
    """Call it straight after the call that gave these results, which may have switched modes."""
    captured, changed = prepared.workload.captured, []
    names = [name for name in captured.of_function if state_name(name) in results]
    frozen = prepared.inputs.named(prepared.device)[1] if names else {}
    for name in sorted(frozen.keys() & names):
        path, _, attribute = name.rpartition(".")
        module, after = captured.modules.get(path), results[state_name(name)]
        if module is None or attribute in module._parameters or same_bits(frozen[name], after):
            continue
        # In training, running statistics change. A table that is made again in another size is a
        # cache, and harmless only if it keeps the values that it had.
        resized = frozen[name].shape != after.shape
        if not module.training or (resized and not _extends(after, frozen[name])):
            changed.append(name)
    return [Defect(kind=DefectKind.CHANGED_STATE, tensors=tuple(changed))] if changed else []


def _extends(after: Tensor, before: Tensor) -> bool:
    if after.dim() != before.dim() or after.layout is not torch.strided:
        return not before.numel()
    part = after[tuple(map(slice, before.shape))]
    return part.shape == before.shape and torch.allclose(part.to(before), before, equal_nan=True)


def draws_in_eval_mode(draws: Sequence[Draw]) -> Iterator[Defect]:
    for draw in [each for each in draws if each.in_eval][:1]:
        yield Defect(kind=DefectKind.RANDOM_NUMBERS, op=draw.generator, source=draw.source)
