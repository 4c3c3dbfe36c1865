"""Cuts a case's inputs down, and keeps them fit for its workload."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.messages.repro import Window
from samebits_daemon.model.cases import Case, Traits
from samebits_daemon.model.names import stable_id
from samebits_daemon.runner.case.inputs import FrozenInputs, pack_inputs, self_contained
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.trial_run.traits import trial_run
from samebits_daemon.suites.workload import Sample
from samebits_daemon.torch_core.containers import with_items
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.state import attach_gradients

Sizes = Mapping[int, int]  # maps an old size to the new one

_INDICES = (torch.int64, torch.int32)


def cut_case(prepared: PreparedCase, windows: Sequence[Window], keep: SaveTensors) -> Case:
    """Raises UnsupportedError unless the workload runs on the smaller inputs as it did before."""
    case, why = prepared.case, ""
    torch.set_deterministic_debug_mode(0)  # the worker puts it back
    for sample in cut_samples(prepared.inputs, windows):
        parts = pack_inputs(sample)[0]
        frozen = FrozenInputs(b"".join(parts), classes=prepared.workload.classes)
        smaller = replace(prepared, inputs=frozen, flags={})
        forward, backward = (
            replace(
                smaller,
                case=case.untried(),
                function=prepared.workload.function(case, check),
            )
            for check in (Check.FORWARD, Check.BACKWARD)
        )
        try:
            traits = trial_run(forward, backward)
        except Exception as error:  # the workload's own way to refuse a size may be anything
            why = str(error)
            continue
        if case.traits and _nature(traits) != _nature(case.traits):
            raise UnsupportedError("the smaller inputs change its traits")
        inputs = keep(parts)
        return replace(
            case, id=stable_id(case.id, inputs), inputs=inputs, large=None, traits=traits
        )
    raise UnsupportedError(why)


def _nature(traits: Traits) -> object:
    """The traits that must not change. For example, indices must not start to collide."""
    return traits.random, traits.not_unique, traits.irregular, traits.uninitialised


def cut_samples(inputs: FrozenInputs, windows: Sequence[Window]) -> list[Sample]:
    """Smaller samples, the likeliest first.

    They differ in which plain numbers are treated as sizes.
    """
    sample, tensors = inputs.by_name()
    sizes = {tensors[each.tensor].shape[each.dim]: each.length for each in windows}
    every_size = {size for tensor in tensors.values() for size in tensor.shape}
    apart = self_contained(tensors)
    cut = {}
    for name, tensor in tensors.items():
        part = tensor.detach()
        for each in windows:
            part = part.narrow(each.dim, each.start, each.length) if each.tensor == name else part
        # Any other keeps its place in its storage, since its layout may be the cause.
        part = _in_range(part.clone() if name in apart else part, every_size, sizes)
        cut[id(tensor)] = part.requires_grad_(tensor.requires_grad)

    attach_gradients({name: cut[id(tensor)] for name, tensor in tensors.items()})

    def resized(value: Any, alone: Sizes, in_sequences: Sizes, tensor: Callable[[int], Any]) -> Any:
        if isinstance(value, tuple | list):
            return with_items(
                value, [resized(v, in_sequences, in_sequences, tensor) for v in value]
            )
        if isinstance(value, Mapping):
            items = {key: resized(v, alone, in_sequences, tensor) for key, v in value.items()}
            return with_items(value, items)
        if id(value) in cut:
            return tensor(id(value))
        return alone.get(value, value) if type(value) is int else value

    given = {"args": dict(enumerate(sample.args)), "kwargs": sample.kwargs, "state": sample.state}
    guesses: tuple[tuple[Sizes, Sizes], ...] = (({}, sizes), (sizes, sizes), ({}, {}))
    distinct = {repr(resized(given, *guess, lambda _: None)): guess for guess in guesses}
    made = (resized(given, *guess, cut.__getitem__) for guess in distinct.values())
    return [Sample(tuple(each["args"].values()), each["kwargs"], each["state"]) for each in made]


def _in_range(tensor: Tensor, every_size: set[int], sizes: Sizes) -> Tensor:
    """Integers are taken to index the smallest dimension that holds them all."""
    if tensor.dtype not in _INDICES or tensor.layout is not torch.strided or not tensor.numel():
        return tensor
    top = int(tensor.max())
    bound = min((size for size in every_size if size > top), default=0)
    if bound not in sizes:
        return tensor
    # One that is too negative to be an index is a mark, such as `ignore_index`.
    wrapped = torch.where(tensor < -bound, tensor, tensor.fmod(sizes[bound]))
    return tensor if torch.equal(wrapped, tensor) else wrapped
