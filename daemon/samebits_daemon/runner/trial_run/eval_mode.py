"""Finds what a module does in eval mode that it should not: draw random numbers, or change."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from samebits_daemon.model.cases import Defect, DefectKind, Draw
from samebits_daemon.model.names import listed
from samebits_daemon.model.outputs import state_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.outputs import Tensors, named_tensors
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import same_bits

_SEEDS = 16  # enough to see a layer that is dropped one time in four


def changed_buffers(prepared: PreparedCase, results: Tensors) -> tuple[list[Defect], list[str]]:
    """A defect, or a remark. Call it straight after the call, which may have switched modes."""
    captured, suspects = prepared.workload.captured, {}
    names = [name for name in captured.of_function if state_name(name) in results]
    frozen = prepared.inputs.named(prepared.device)[1] if names else {}
    for name in sorted(frozen.keys() & names):
        path, _, attribute = name.rpartition(".")
        module, after = captured.modules.get(path), results[state_name(name)]
        if module is None or attribute in module._parameters or same_bits(frozen[name], after):
            continue
        # In training, running statistics change. A cache that is made again in another size is
        # harmless only if it keeps the values that it had.
        rebuilt = frozen[name].shape != after.shape and not _extends(after, frozen[name])
        if rebuilt or not module.training:
            suspects[name] = rebuilt
    if not suspects:
        return [], []
    if harmful := _harmful(prepared, suspects):
        return [Defect(kind=DefectKind.CHANGED_STATE, tensors=harmful)], []
    return [], [f"A call changes the module's {listed(list(suspects))}, and a second call agrees"]


def _harmful(prepared: PreparedCase, rebuilt: dict[str, bool]) -> tuple[str, ...]:
    """Calls it twice. A tensor that every call replaces, such as a kept map, is harmless."""
    held, first = prepared.workload.captured.held, prepared.inputs.fresh(prepared.device)[0]
    outputs = _copies(prepared.call(first, Filling(0.0)))
    kept = first.state | held()
    values = _copies(kept)
    seed_everything(device=prepared.device)
    second = replace(prepared.inputs.fresh(prepared.device)[0], state=first.state)
    try:
        with Filling(0.0):
            again = dict(named_tensors(prepared.function(second)))
    except Exception:
        return tuple(rebuilt)
    now = first.state | held()
    differs = not all(same_bits(again.get(name), output) for name, output in outputs.items())
    return tuple(
        name
        for name in rebuilt
        if differs
        or not same_bits(values[name], now[name])
        or (rebuilt[name] and now[name] is kept[name])
    )


def _copies(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _extends(after: Tensor, before: Tensor) -> bool:
    if after.dim() != before.dim() or after.layout is not torch.strided:
        return not before.numel()
    part = after[tuple(map(slice, before.shape))]
    return part.shape == before.shape and torch.allclose(part.to(before), before, equal_nan=True)


def draws_in_eval_mode(prepared: PreparedCase, draws: Sequence[Draw]) -> list[Defect]:
    """A draw that changes no output is harmless, as that of LayerDrop is."""
    draw = next((each for each in draws if each.in_eval), None)

    def outputs(seed: int) -> Tensors:
        sample = prepared.inputs.fresh(prepared.device)[0]
        prepared.workload.captured.bind(sample.state)
        seed_everything(seed, prepared.device)
        with suppress(Exception), Filling(0.0):  # another seed may take a branch that fails
            return _copies(dict(named_tensors(prepared.function(sample))))
        return {}

    first = outputs(0) if draw else {}
    others = map(outputs, range(1, _SEEDS) if draw else ())
    if draw and not all(same_bits(other.get(n), t) for other in others for n, t in first.items()):
        return [Defect(kind=DefectKind.RANDOM_NUMBERS, op=draw.generator, source=draw.source)]
    return []
