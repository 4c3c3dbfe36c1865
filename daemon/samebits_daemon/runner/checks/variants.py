"""The `variants` check: compares the outputs and gradients of equivalent forms of a case."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.forms import DEFAULT_FORMS, INVARIANCES, WITHOUT_GRADIENTS
from samebits_daemon.model.outputs import (
    gradient_name,
    is_returned_tensor,
    is_state,
    state_name,
)
from samebits_daemon.runner.case.inputs import Arrange
from samebits_daemon.runner.case.prepared_case import NO_MODE, Mode, PreparedCase
from samebits_daemon.runner.checks.invariance import invariance_pairs, next_draws
from samebits_daemon.runner.checks.pairs import CANNOT, FormPair, Place, Sides
from samebits_daemon.torch_core.autograd import as_gradients, autograd_grad, gradients
from samebits_daemon.torch_core.checks.layouts import LAYOUTS, not_contiguous, one_row
from samebits_daemon.torch_core.checks.serving import as_served
from samebits_daemon.torch_core.checks.splitting import Split
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.outputs import Tensors, dense
from samebits_daemon.torch_core.seeding import seed_everything


def plain(
    prepared: PreparedCase,
    arrange: Arrange | None = None,
    mode: Mode = NO_MODE,
    upstream_for: Callable[[Tensors], Tensors] | None = None,
) -> Tensors:
    results, found = plain_parts(prepared, arrange, mode, upstream_for)
    return results | as_gradients(found)


def plain_parts(
    prepared: PreparedCase,
    arrange: Arrange | None = None,
    mode: Mode = NO_MODE,
    upstream_for: Callable[[Tensors], Tensors] | None = None,
) -> tuple[Tensors, Tensors]:
    """The call's results, and the gradients by their inputs' names."""
    sample, given = prepared.inputs.named(prepared.device, arrange)
    leaves = {name: tensor for name, tensor in given.items() if tensor.requires_grad}
    results = prepared.results(sample, given, mode, prepared.written)
    if not _has_gradients(prepared, leaves, results):
        return results, {}
    return results, gradients(results, leaves, (upstream_for or prepared.upstream_for)(results))


def _has_gradients(prepared: PreparedCase, leaves: Tensors, outputs: Tensors) -> bool:
    traits = prepared.case.traits
    has_graph = bool(leaves) and any(output.requires_grad for output in outputs.values())
    if traits is None:
        return has_graph
    return has_graph and traits.differentiable and not {*traits.variants} <= {*WITHOUT_GRADIENTS}


def _reached(outputs: Tensors, leaves: Tensors) -> set[str]:
    ends = [dense(output) for output in outputs.values() if output.requires_grad]
    weights = [torch.ones_like(end) for end in ends]
    found = autograd_grad(ends, list(leaves.values()), weights)
    return {name for name, gradient in zip(leaves, found, strict=True) if gradient is not None}


def pairs(prepared: PreparedCase) -> Iterator[FormPair]:
    forms = prepared.case.traits.variants if prepared.case.traits else ()
    if prepared.flags.get("compile"):  # each layout would be compiled anew
        forms = tuple(name for name in forms if name in DEFAULT_FORMS)
        if not forms:
            prepared.require_eager(Check.VARIANTS)
    # If the plain form fails, that is the observation's own status.
    results, found = plain_parts(prepared) if {*forms} - {*INVARIANCES} else ({}, {})
    usual = partial(plain, prepared)
    for name in forms:
        if prepared.case.random and name not in DEFAULT_FORMS:
            continue  # another layout or split would draw other numbers
        if name in LAYOUTS:
            yield FormPair(name, partial(plain, prepared, partial(_laid_out, name)), usual)
        elif name == "upstream":
            yield FormPair(
                name, partial(plain, prepared, upstream_for=partial(_upstream, prepared)), usual
            )
        elif name == "split":
            sides = Sides(usual, partial(_split, prepared), ("the workload", "the split form"))
            yield FormPair(name, sides.whole, usual, sides=partial(_always, sides))
        elif name == "served":
            yield FormPair(name, partial(_served, prepared), partial(prepared.at, {}))
        elif name == "same_as":
            yield _same_as(prepared, results)
        elif name == "row":
            yield from _rows(prepared, results, found)
        elif name in INVARIANCES:
            yield from invariance_pairs(prepared, prepared.workload.invariances[name])


def _upstream(prepared: PreparedCase, outputs: Tensors) -> Tensors:
    return {name: not_contiguous(each) for name, each in prepared.upstream_for(outputs).items()}


def _served(prepared: PreparedCase) -> Tensors:
    with as_served():
        return prepared.at({})


def _laid_out(layout: str, _name: str, tensor: Tensor) -> Tensor:
    return LAYOUTS[layout](tensor) if tensor.numel() > 1 else tensor


def _split(prepared: PreparedCase) -> Tensors:
    mode = Split()
    found = plain(prepared, mode=mode)
    mode.require_some()
    return found


def _same_as(prepared: PreparedCase, ours: Tensors) -> FormPair:
    other = prepared.workload.same_as
    assert other is not None
    twin = replace(prepared.eager(), function=other)
    # Gradients are compared where the other function has them: it may be numpy, or hold a copy.
    sample, given = prepared.inputs.named(prepared.device)
    leaves = {name: tensor for name, tensor in given.items() if tensor.requires_grad}
    theirs = twin.results(sample, given, written=twin.written)
    _require_gradients(prepared, ours, theirs, {n: leaves[n] for n in leaves.keys() - sample.state})
    used = _reached(theirs, leaves) if _has_gradients(prepared, leaves, theirs) else set()
    used |= leaves.keys() - sample.state.keys() if used else set()  # an input that it drops counts
    apart = set(as_gradients({name: leaf for name, leaf in leaves.items() if name not in used}))
    # One form may work in place and the other not. If neither returns a tensor, both must.
    if prepared.case.traits and prepared.case.traits.returns_nothing:
        captured = prepared.workload.captured
        common = given.keys() - (captured.of_function ^ captured.of_same_as)
        changed = tuple(name for name in common if state_name(name) in ours.keys() | theirs.keys())
        prepared, twin = (replace(each, also_written=changed) for each in (prepared, twin))
        ours, theirs = (
            x.results(*x.inputs.named(x.device), written=x.written) for x in (prepared, twin)
        )
    apart |= {name for name in ours.keys() ^ theirs.keys() if is_state(name)}

    def shared(of: PreparedCase) -> Tensors:
        seed_everything(device=of.device)  # the trial run did not watch the other function
        found = plain(of) if used else of.results(*of.inputs.named(of.device), written=of.written)
        return {name: tensor for name, tensor in found.items() if name not in apart}

    form = partial(shared, twin)
    names = ("the workload", f"its same_as function ({prepared.workload.same_as_name})")
    sides = Sides(partial(shared, prepared), form, names)
    return FormPair("same_as", form, sides.part, promised=True, sides=partial(_always, sides))


def _require_gradients(
    prepared: PreparedCase, ours: Tensors, theirs: Tensors, inputs: Tensors
) -> None:
    """Weights are left out: they require gradients by default, also in code for inference."""
    if Check.BACKWARD in prepared.workload.skip or any(x.requires_grad for x in ours.values()):
        return
    has_graph = any(each.requires_grad for each in theirs.values())
    if inputs and has_graph and (lost := _reached(theirs, inputs)):
        raise ValueError(
            f"its same_as function has a gradient for {min(lost)}, and the workload has none. "
            'Look for a detach or a no_grad. If that is meant, add skip=["backward"]'
        )


def _rows(prepared: PreparedCase, results: Tensors, found: Tensors) -> Iterator[FormPair]:
    """The first row alone, and the last, which a kernel may treat as a remainder."""
    dims, size = batched_inputs(prepared, results)
    out_dim, cuts = next(iter(dims.values())), row_dims(dims, results, found)

    def alone(row: int) -> Tensors:
        def upstream_for(_: Tensors) -> Tensors:
            return {n: t.narrow(out_dim, row, 1) for n, t in prepared.upstream_for(results).items()}

        own = plain(prepared, _cutter(dims, row), upstream_for=upstream_for)
        return {name: own[name] for name in cuts}

    def beside_itself(row: int) -> Tensors:
        """A row alone would draw other random numbers, so copies of it take the others' place."""
        plain(prepared)
        expected = next_draws(prepared.device)
        own = plain(prepared, _cutter(dims, row, repeated=True))
        if next_draws(prepared.device) != expected:
            raise UnsupportedError("how many random numbers it draws depends on the rows")
        return {name: own[name].narrow(dim, row, 1) for name, dim in cuts.items()}

    def in_batch(row: int) -> Tensors:
        whole = plain(prepared)
        return {name: whole[name].narrow(dim, row, 1) for name, dim in cuts.items()}

    form = beside_itself if prepared.case.random else alone
    for name, row in {"first_row": 0, "last_row": size - 1}.items():
        one, other = partial(form, row), partial(in_batch, row)
        places = () if prepared.case.random else (Place(row, size),)
        sides = Sides(one, other, (f"row {row} alone", "the batch"), places)
        yield FormPair(name, one, other, promised=True, sides=partial(_always, sides))


def _always(sides: Sides, _output: str) -> Sides:
    return sides


def row_dims(dims: dict[str, int], results: Tensors, found: Tensors) -> dict[str, int]:
    """The outputs and gradients that have rows, with their dimensions. `dims` has the inputs'."""
    outputs = dict.fromkeys(filter(is_returned_tensor, results), next(iter(dims.values())))
    return outputs | {gradient_name(name): dim for name, dim in dims.items() if name in found}


def _cutter(dims: dict[str, int], row: int, *, repeated: bool = False) -> Arrange:
    return lambda name, x: one_row(x, dims[name], row, repeated) if name in dims else x


def batched_inputs(prepared: PreparedCase, whole: Tensors) -> tuple[dict[str, int], int]:
    """The inputs to cut, with their dimensions, and the size of the batch."""
    declared = prepared.workload.batch_dim
    sample = prepared.inputs.fresh(prepared.device)[0]
    given = [*enumerate(sample.args), *sample.kwargs.items()]
    shapes = {f"input {key}": arg.shape for key, arg in given if isinstance(arg, Tensor)}
    choices: list[dict[str, int]] = []
    with suppress(IndexError, StopIteration):
        if isinstance(declared, tuple):
            choices = [{f"input {i}": dim for i, dim in enumerate(declared) if dim is not None}]
        elif declared is not None:
            # Sizes alone cannot tell a batch of 64 from a weight of 64 by 64, so fewer come first.
            first = next(iter(shapes))
            size = shapes[first][declared : declared + 1 or None]
            alike = [
                n for n, shape in shapes.items() if shape[declared : declared + 1 or None] == size
            ]
            choices = [dict.fromkeys(alike[: n + 1], declared) for n in range(len(alike))]
            # torch's layers take such a mask with its rows first, whatever their other inputs have.
            if masks := {name: 0 for name in shapes if name.endswith("padding_mask")}:
                choices += [dims | masks for dims in choices]
    for dims in choices:
        try:
            name, dim = next(iter(dims.items()))
            rows = shapes[name][dim]
            with torch.no_grad():
                alone = prepared.call(
                    prepared.inputs.fresh(prepared.device, arrange=_cutter(dims, 0))[0]
                )
            if all(
                whole[n].shape[dim] == rows and t.shape == whole[n].narrow(dim, 0, 1).shape
                for n, t in alone.items()
                if is_returned_tensor(n)
            ):
                return dims, rows
        except (*CANNOT, LookupError, StopIteration) as error:
            if isinstance(error, DEVICE_ERRORS):
                raise
    raise ValueError(
        f"batch_dim={declared} does not fit: one row of the inputs must give one row of every "
        "output. To name each argument's dimension, give a tuple such as (0, None)"
    )
