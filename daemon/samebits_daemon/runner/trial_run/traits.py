"""The trial run, which learns a case's traits by watching its ops and never from its name."""

import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Traits
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.outputs import is_returned_tensor, is_state, state_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.trial_run.eval_mode import changed_buffers, draws_in_eval_mode
from samebits_daemon.runner.trial_run.nans import nans_in
from samebits_daemon.runner.trial_run.uninitialised import (
    Uninitialised,
    never_written,
    uninitialised,
)
from samebits_daemon.runner.trial_run.unseeded import unseeded_draws, users_line
from samebits_daemon.runner.trial_run.updates import updated_outputs
from samebits_daemon.torch_core.autograd import gradients
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.canonical.collisions import colliding
from samebits_daemon.torch_core.checks.layouts import layouts_for
from samebits_daemon.torch_core.failures import classify
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.ops import (
    ALLOCATING,
    Args,
    Kwargs,
    Op,
    OpMode,
    Stack,
    arguments,
    is_view,
    op_name,
    outputs_of,
    tensors_in,
    written_by,
)
from samebits_daemon.torch_core.outputs import Tensors, dtype_name, inexact
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import state_of
from samebits_daemon.torch_core.widening import Widened, float64_default, widen

# The ops that TF32 can reach, by a part of their names. Recurrent layers follow cuDNN's switch.
_RECURRENT = ("rnn", "lstm", "gru")
_FAMILIES = {
    "matmul": ("mm", "mv", "attention", "linalg", "linear", "cdist", "euclidean", *_RECURRENT),
    "conv": ("conv", *_RECURRENT),
}
_REASON_LENGTH = 120
_LEFT_OUT = "padding_idx and max_norm are left out of its gradient"


def _draws_from_a_gradient(op: Op, named: Kwargs) -> bool:
    """Whether a parameter of the op's distribution, not just its shape, requires a gradient."""
    takes_values = not op._schema.is_mutable and not op_name(op).endswith("_like")
    return takes_values and any(each.requires_grad for each in tensors_in(named))


class _Watch(OpMode):
    def __init__(self, dtype: str) -> None:
        super().__init__()
        self._dtype = coarsest(dtype) or "float32"
        self.written: set[int] = set()  # storages
        self.allocated_at = ""  # the user's line that first asked for uninitialised memory
        self.names: set[str] = set()
        self.precision = ""
        self.random = False
        self.grouped = False
        self.irregular: list[tuple[Tensor | None, str]] = []  # whose gradient, if known, and why
        self.inputs: list[Tensor] = []
        self.reads_memory = False  # of an input, so that its layout is part of the meaning

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator)]
        generator = given[0] if given else torch.default_generator
        before = generator.get_state()
        self.reads_memory |= op_name(op).startswith("resize") and args[0].numel() > 0
        result = op(*args, **kwargs)
        drew = not torch.equal(before, generator.get_state())
        self.random |= drew
        name = op_name(op)
        self.names.add(name)
        self.written.update(() if is_view(op) else map(_storage, written_by(op, args, kwargs)))
        if name in ALLOCATING:
            self.allocated_at = self.allocated_at or users_line()
        named = arguments(op, args, kwargs)
        self.grouped |= name == "convolution" and named["groups"] > 1
        if name == "embedding_renorm" or named.get("padding_idx", -1) not in (-1, None):
            self.irregular.append((args[0], _LEFT_OUT))
        elif "fake_quant" in name:
            self.irregular.append((None, "fake quantisation passes its gradient straight through"))
        elif colliding(name, named, result):
            self.irregular.append((None, "its writes collide, and then torch defines no gradient"))
        elif drew and _draws_from_a_gradient(op, named):
            self.irregular.append((None, f"{name} draws from a distribution that it depends on"))
        if name.startswith("as_strided"):
            self.reads_memory |= _storage(args[0]) in map(_storage, self.inputs)
        for tensor in (
            () if is_view(op) or name in ALLOCATING else outputs_of(op, args, kwargs, result)
        ):
            dtype = dtype_name(tensor.dtype)
            # The reference keeps a cast to below the case's own type, so it excuses nothing.
            if name != "_to_copy" or coarsest(self._dtype, dtype) == self._dtype:
                self.precision = coarsest(self.precision, dtype)
        return result


class _Calls(TorchFunctionMode):
    """Sees the functions that are gone by the time `_Watch` sees their ops."""

    def __init__(self) -> None:
        super().__init__()
        self.recurrent: set[str] = set()  # a card runs each as one cuDNN kernel
        self.backward = False

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            self.recurrent.add(func.__name__)
        self.backward |= func in (Tensor.backward, torch.autograd.backward)
        return func(*args, **(kwargs or {}))


def trial_run(prepared: PreparedCase, for_gradients: PreparedCase | None) -> Traits:
    """Without `for_gradients`, only the forward pass is watched."""
    try:
        return _trial_run(prepared, for_gradients, [])
    except RuntimeError:
        # The CPU may lack this dtype where an accelerator has it.
        dtype = prepared.case.dtype
        with float64_default():
            wide = for_gradients and for_gradients.converted(widen)
            traits = _trial_run(prepared.converted(widen), wide, [Widened(dtype)])
        return replace(traits, precision=coarsest(dtype), backward_precision=coarsest(dtype))


def _trial_run(
    prepared: PreparedCase, for_gradients: PreparedCase | None, modes: list[OpMode]
) -> Traits:
    dtype = prepared.case.dtype
    canonical, calls = Canonical(dtype), _Calls()

    unwritten = never_written(prepared)

    def forward(
        of: PreparedCase, watch: _Watch, fill: float = 0.0
    ) -> tuple[Tensors, Tensors, Tensors]:
        """Its results, the tensors that it was given, and the leaves among those."""

        def filled(name: str, tensor: Tensor) -> Tensor:
            return tensor.masked_fill(tensor.isnan(), fill) if name in unwritten else tensor

        sample, given = of.inputs.named(of.device, filled if unwritten else None)
        leaves = {name: tensor for name, tensor in given.items() if tensor.requires_grad}
        watch.inputs = list(given.values())
        stack = Stack([Filling(fill), canonical, watch, *modes, calls])
        return of.results(sample, given, stack), given, leaves

    def plainly() -> None:
        sample = prepared.inputs.fresh(prepared.device)[0]
        prepared.workload.captured.bind(sample.state)
        with suppress(Exception), Stack(modes):  # another seed may take a branch that fails
            prepared.function(sample)

    watch, untouched = _Watch(dtype), _when_seeded()
    seed_everything()
    results, given, leaves = forward(prepared, watch)
    drew = watch.random or _other_generators() != untouched
    precision, irregular = watch.precision, dict(_irregular(watch, leaves))
    captured, is_users = prepared.workload.captured, prepared.workload.is_users
    in_eval = not calls.backward and not all(m.training for m in captured.modules.values())
    served = in_eval and not drew and any(each.requires_grad for each in results.values())
    variants = (*_variants(prepared, watch), *["served"] * served)
    written = [
        name
        for name, tensor in state_of(results, given).items()
        if _storage(tensor) in watch.written - {0}
    ]
    written = [*written, *(name for name in given if state_name(name) in results)]

    returns_nothing = all(map(is_state, results))
    defects, on_buffers = ([], []) if calls.backward else changed_buffers(prepared, results)

    unset = Uninitialised()
    if unwritten or watch.names & ALLOCATING:
        unset = uninitialised(results, lambda fill: forward(prepared, _Watch(dtype), fill)[0])
        defects += unset.defects(unwritten, watch.allocated_at) if is_users else []
    sound = {name: output for name, output in results.items() if name not in unset.outputs}
    updates = updated_outputs(prepared, sound, watch.names) if is_users else {}
    unseeded = unseeded_draws(plainly) if drew and is_users else ()

    if leaves and for_gradients and for_gradients.function is not prepared.function:
        results, _, leaves = forward(for_gradients, watch)
    kept = {name: output for name, output in results.items() if name not in unset.outputs}
    differentiable = bool(leaves) and any(output.requires_grad for output in kept.values())
    # Nobody asked for the gradients of captured weights, so their function need not have any.
    unasked = (
        leaves.keys() <= prepared.workload.captured.tensors.keys() - prepared.workload.own_state
    )
    no_gradients = "it is a training step" if unasked and calls.backward else ""
    if differentiable and for_gradients and not no_gradients:
        try:
            upstream = prepared.upstream_for(kept)
            with watch:
                gradients(kept, leaves, upstream)
        except Exception as error:  # for the backward check to report, on every device
            no_gradients = classify(error)[1][:_REASON_LENGTH] if unasked else ""
    remarks = [*_remarks(prepared, leaves, kept, unset.outputs, calls.backward), *on_buffers]
    if differentiable and no_gradients:
        differentiable = False
        remarks += [f"Gradients of captured weights are not checked ({no_gradients})"]

    if is_users:
        nans, on_nans = nans_in(
            prepared, unset.outputs, differentiable=differentiable and bool(for_gradients)
        )
        defects += [*nans, *draws_in_eval_mode(prepared, unseeded)]
        remarks += on_nans

    has_layout = any(each.requires_grad and each.numel() > 1 for each in kept.values())
    return Traits(
        method=TRIAL_RUN_METHOD,
        forward_only=bool(leaves) and for_gradients is None,
        differentiable=differentiable,
        random=drew,
        unseeded=unseeded,
        precision=precision,
        backward_precision=watch.precision,
        families=tuple(
            family
            for family, parts in _FAMILIES.items()
            if any(part in name for name in watch.names | calls.recurrent for part in parts)
        ),
        not_unique=canonical.seen,
        irregular=irregular,
        remarks=tuple(remarks),
        uninitialised=unset.outputs,
        variants=(*variants, *["upstream"] * (differentiable and has_layout)) if kept else (),
        written=tuple(dict.fromkeys(written)),
        updates=updates,
        returns_nothing=returns_nothing,
        defects=tuple(defects),
    )


def _irregular(watch: _Watch, leaves: Tensors) -> Iterator[tuple[str, str]]:
    for tensor, why in watch.irregular:
        if tensor is None or tensor.grad_fn:
            yield from ((name, why) for name in leaves)
        else:
            yield from (
                (n, why) for n, leaf in leaves.items() if _storage(leaf) == _storage(tensor)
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


def _variants(prepared: PreparedCase, watch: _Watch) -> Iterator[str]:
    if watch.grouped:
        yield "split"
    if prepared.workload.same_as:
        yield "same_as"
    if prepared.workload.batch_dim is not None:
        yield "row"
    if not watch.reads_memory and all(each.layout is torch.strided for each in watch.inputs):
        yield from layouts_for(watch.inputs)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0


def _other_generators() -> object:
    """Draws from each, which is quicker than asking for its state."""
    return random.random(), np.random.random()


@cache
def _when_seeded() -> object:
    seed_everything()
    return _other_generators()
