"""The trial run. It learns a case's traits by watching its ops, and never from its name."""

import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Defect, Traits
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.outputs import is_returned_tensor, is_state, state_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.trial_run.eval_mode import changed_buffers, draws_in_eval_mode
from samebits_daemon.runner.trial_run.nans import nans_in
from samebits_daemon.runner.trial_run.uninitialised import (
    never_written,
    uninitialised,
)
from samebits_daemon.runner.trial_run.unseeded import unseeded_draws
from samebits_daemon.runner.trial_run.updates import updated_outputs
from samebits_daemon.runner.trial_run.watching import CallWatcher, OpWatcher, storage_address
from samebits_daemon.torch_core.autograd import gradients
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.checks.layouts import layouts_for
from samebits_daemon.torch_core.failures import classify
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.ops import (
    ALLOCATING,
    OpMode,
    Stack,
)
from samebits_daemon.torch_core.outputs import Tensors, inexact
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import same_bits, state_of
from samebits_daemon.torch_core.widening import Widened, float64_default, widen

# The ops that TF32 can reach, by a part of their names. Recurrent layers follow cuDNN's switch.
_RECURRENT = ("rnn", "lstm", "gru")
_FAMILIES = {
    "matmul": ("mm", "mv", "attention", "linalg", "linear", "cdist", "euclidean", *_RECURRENT),
    "conv": ("conv", *_RECURRENT),
}
_REASON_LENGTH = 120


def trial_run(prepared: PreparedCase, for_gradients: PreparedCase | None) -> Traits:
    """Without `for_gradients`, only the forward pass is watched."""
    try:
        return _TraitFinder(prepared, []).traits(for_gradients)
    except RuntimeError:
        # The CPU may lack this dtype where an accelerator has it.
        dtype = prepared.case.dtype
        with float64_default():
            wide = for_gradients and for_gradients.converted(widen)
            traits = _TraitFinder(prepared.converted(widen), [Widened(dtype)]).traits(wide)
        return replace(traits, precision=coarsest(dtype), backward_precision=coarsest(dtype))


class _Forward(NamedTuple):
    results: Tensors
    given: Tensors  # every tensor that the call was given
    leaves: Tensors  # those of them that required gradients


class _TraitFinder:
    """One trial run. `modes` are active during every call of the workload."""

    def __init__(self, prepared: PreparedCase, modes: list[OpMode]) -> None:
        self._prepared, self._workload, self._modes = prepared, prepared.workload, modes
        self._dtype = prepared.case.dtype
        self._canonical, self._calls = Canonical(self._dtype), CallWatcher()
        self._ops = OpWatcher(self._dtype)
        self._unwritten = never_written(prepared)
        self._defects: list[Defect] = []

    def traits(self, for_gradients: PreparedCase | None) -> Traits:
        prepared, ops, is_users = self._prepared, self._ops, self._workload.is_users
        untouched = _draws_after_seeding()
        seed_everything()
        forward = self._forward(prepared, ops)
        traits = self._forward_traits(forward, drew=ops.random or _next_draws() != untouched)

        on_buffers: list[str] = []
        if not self._calls.backward:
            self._defects, on_buffers = changed_buffers(prepared, forward.results)
        left_out = self._uninitialised_outputs(forward.results)
        outputs = _without(forward.results, left_out)
        updates = updated_outputs(prepared, outputs, ops.names) if is_users else {}
        unseeded = unseeded_draws(self._call_unwatched) if traits.random and is_users else ()

        if forward.leaves and for_gradients and for_gradients.function is not prepared.function:
            forward = self._forward(for_gradients, ops)
        outputs, leaves = _without(forward.results, left_out), forward.leaves
        differentiable = bool(leaves) and any(each.requires_grad for each in outputs.values())
        why_not = self._backward(outputs, leaves, bool(for_gradients)) if differentiable else ""
        remarks = [
            *_remarks(prepared, leaves, outputs, left_out, self._calls.backward),
            *on_buffers,
        ]
        if why_not:
            differentiable = False
            remarks += [f"Gradients of captured weights are not checked ({why_not})"]

        if is_users:
            in_gradients = differentiable and bool(for_gradients)
            nans, on_nans = nans_in(prepared, left_out, differentiable=in_gradients)
            self._defects += [*nans, *draws_in_eval_mode(prepared, unseeded)]
            remarks += on_nans

        has_layout = any(each.requires_grad and each.numel() > 1 for each in outputs.values())
        variants = (*traits.variants, *["upstream"] * (differentiable and has_layout))
        return replace(
            traits,
            forward_only=bool(leaves) and for_gradients is None,
            differentiable=differentiable,
            unseeded=unseeded,
            backward_precision=ops.precision,
            families=_families(ops.names | self._calls.recurrent),
            not_unique=self._canonical.seen,
            remarks=tuple(remarks),
            uninitialised=left_out,
            variants=variants if outputs else (),
            updates=updates,
            defects=tuple(self._defects),
        )

    def _forward(self, of: PreparedCase, ops: OpWatcher, fill: float = 0.0) -> _Forward:
        """A watched call, in which all uninitialised memory holds `fill`."""

        def filled(name: str, tensor: Tensor) -> Tensor:
            return tensor.masked_fill(tensor.isnan(), fill) if name in self._unwritten else tensor

        sample, given = of.inputs.named(of.device, filled if self._unwritten else None)
        leaves = {name: tensor for name, tensor in given.items() if tensor.requires_grad}
        ops.inputs = list(given.values())
        stack = Stack([Filling(fill), self._canonical, ops, *self._modes, self._calls])
        return _Forward(of.results(sample, given, stack), given, leaves)

    def _forward_traits(self, forward: _Forward, drew: bool) -> Traits:
        """The traits that must be read straight after the first call, before any other runs."""
        (results, given, leaves), ops = forward, self._ops
        modules = self._workload.captured.modules.values()
        in_eval = not self._calls.backward and not all(each.training for each in modules)
        served = in_eval and not drew and any(each.requires_grad for each in results.values())
        state = state_of(results, given)
        written = [name for name, x in state.items() if storage_address(x) in ops.written - {0}]
        written += [name for name in given if state_name(name) in results]
        return Traits(
            method=TRIAL_RUN_METHOD,
            random=drew,
            precision=ops.precision,
            irregular=ops.irregular_inputs(leaves),
            variants=(*_variants(self._prepared, ops), *["served"] * served),
            written=tuple(dict.fromkeys(written)),
            returns_nothing=all(map(is_state, results)),
        )

    def _uninitialised_outputs(self, results: Tensors) -> tuple[str, ...]:
        """The outputs that depend on uninitialised memory. Notes a defect for a user's workload."""
        if not (self._unwritten or self._ops.names & ALLOCATING):
            return ()

        @cache
        def filled_with(fill: float) -> Tensors:
            return self._forward(self._prepared, OpWatcher(self._dtype), fill).results

        def but_for_races(fill: float) -> Tensors:
            """Of an output that varies with the same filling, only a NaN says anything."""
            again = filled_with(0.0)
            varying = {n: x for n, x in results.items() if not same_bits(again.get(n), x)}
            own = {n: x for n, x in varying.items() if not (math.isnan(fill) and inexact(x))}
            return filled_with(fill) | own

        found = uninitialised(results, filled_with)
        found = uninitialised(results, but_for_races) if found.outputs else found
        if self._workload.is_users:
            self._defects += found.defects(self._unwritten, self._ops.allocated_at)
        return found.outputs

    def _backward(self, outputs: Tensors, leaves: Tensors, wanted: bool) -> str:
        """Watches a backward pass if it is `wanted`. May return a reason not to check gradients.

        There is a reason only when all the leaves are captured weights. Nobody asked for their
        gradients, so the workload need not have any.
        """
        unasked = leaves.keys() <= self._workload.captured.tensors.keys() - self._workload.own_state
        if unasked and self._calls.backward:
            return "it is a training step"
        try:
            if wanted:
                upstream = self._prepared.upstream_for(outputs)
                with self._ops:
                    gradients(outputs, leaves, upstream)
        except Exception as error:  # otherwise the backward check reports it, on every device
            return classify(error)[1][:_REASON_LENGTH] if unasked else ""
        return ""

    def _call_unwatched(self) -> None:
        sample = self._prepared.inputs.fresh(self._prepared.device)[0]
        self._workload.captured.bind(sample.state)
        with suppress(Exception), Stack(self._modes):  # another seed may take a branch that fails
            self._prepared.function(sample)


def _without(tensors: Tensors, names: tuple[str, ...]) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if name not in names}


def _families(ops: set[str]) -> tuple[str, ...]:
    return tuple(
        family for family, parts in _FAMILIES.items() if any(p in op for op in ops for p in parts)
    )


def _remarks(
    prepared: PreparedCase,
    leaves: Tensors,
    outputs: Tensors,
    uninitialised: tuple[str, ...],
    trains: bool,
) -> Iterator[str]:
    if uninitialised:
        yield "Outputs that hold uninitialised memory are left out"
    has_graph = any(output.requires_grad for output in outputs.values())
    returned = [output for name, output in outputs.items() if is_returned_tensor(name)]
    if leaves and not (has_graph or trains) and any(map(inexact, returned)):
        yield "No output depends on the inputs that require gradients, so none is checked"
    workload = prepared.workload
    weights = leaves.keys() & (workload.captured.of_function - workload.captured.of_same_as)
    if has_graph and weights and workload.same_as and not workload.same_as_shares_state:
        yield "The same_as function lacks some weights, so their gradients are not compared"
    if has_graph and not leaves:
        yield "Gradients of parameters that samebits could not find or freeze are not checked"


def _variants(prepared: PreparedCase, watch: OpWatcher) -> Iterator[str]:
    if watch.grouped:
        yield "split"
    if prepared.workload.same_as:
        yield "same_as"
    if prepared.workload.batch_dim is not None:
        yield "row"
    yield from prepared.workload.invariances
    if not watch.reads_memory and all(each.layout is torch.strided for each in watch.inputs):
        yield from layouts_for(watch.inputs)


def _next_draws() -> object:
    """Draws from Python's and numpy's generators, which is quicker than reading their states."""
    return random.random(), np.random.random()


@cache
def _draws_after_seeding() -> object:
    seed_everything()
    return _next_draws()
