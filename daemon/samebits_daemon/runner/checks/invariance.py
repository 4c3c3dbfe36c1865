"""The forms of `variants` that `invariant=` declares. They compare outputs, and no gradients."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from samebits._invariances import Batch, Cache, Invariance, Padding, Training
from samebits.records import Check
from samebits_daemon.model.forms import batch_form
from samebits_daemon.runner.case.compile_autocast import as_configured
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.pairs import FormPair, Place, Sides
from samebits_daemon.suites.workload import Sample
from samebits_daemon.torch_core.checks.batches import Batched
from samebits_daemon.torch_core.checks.invariance import (
    InBatches,
    TokenByToken,
    Unpadded,
    largest_gap,
    without_cache,
)
from samebits_daemon.torch_core.checks.serving import as_served
from samebits_daemon.torch_core.checks.training import in_mode, without_dropout
from samebits_daemon.torch_core.default_device import default_device
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import same_bits

_DEFAULT_SIZES = (2, 3, 8, 16)
_MOST_COMPILED = 1024  # versions of the workload, one for each shape
_CLEAR = 0.1  # of the largest difference: the tokens after one that differs so are not traced


def invariance_pairs(prepared: PreparedCase, declared: Invariance) -> Iterator[FormPair]:
    calls = _Calls(prepared)
    try:
        if isinstance(declared, Training):
            yield _in_training(calls)
            return
        batch = calls.batched(None)
        if prepared.case.random:
            _without_draws(batch, prepared.device)
        if isinstance(declared, Batch):
            yield from _in_batches(InBatches(batch), cast(tuple[int, ...], declared.sizes))
        elif isinstance(declared, Padding):
            yield _unpadded(Unpadded(batch, declared.mask, declared.dim))
        elif prepared.flags.get("compile"):
            yield FormPair(declared.name, _not_compiled, _not_compiled)
        else:
            yield _token_by_token(batch, declared)
    except ValueError as error:
        raise ValueError(f"invariant={declared.name!r} does not fit: {error}") from error


class _Calls:
    """Calls the workload with any arguments. All the calls share one copy of its weights."""

    def __init__(self, prepared: PreparedCase) -> None:
        self.prepared, self._sample = prepared, prepared.inputs.fresh(prepared.device)[0]
        self._function = as_configured(prepared.function, prepared.flags, prepared.device)[0]

    def batched(self, training: bool | None) -> Batched:
        """With None, the model stays in its own mode, and runs as it is served."""
        workload, sample = self.prepared.workload, self._sample
        function = workload.call_parts(self.prepared.case, Check.VARIANTS).function
        call = partial(self._call, training)
        return Batched(call, function, sample.args, sample.kwargs, workload.batch_dim)

    def _call(self, training: bool | None, /, *args: Any, **kwargs: Any) -> Any:
        prepared, captured = self.prepared, self.prepared.workload.captured
        captured.bind(self._sample.state)
        with ExitStack() as stack:
            if training is not None:
                stack.enter_context(in_mode(captured.modules.values(), training))
            else:
                stack.enter_context(as_served())
                if prepared.case.random:
                    stack.enter_context(without_dropout(captured.modules.values()))
            if prepared.device.type != "cpu":
                stack.enter_context(default_device(prepared.device))
            if prepared.flags.get("compile"):
                limits = ("recompile_limit", "accumulated_recompile_limit")
                stack.enter_context(
                    torch._dynamo.config.patch(dict.fromkeys(limits, _MOST_COMPILED))
                )
            return self._function(Sample(args, kwargs, self._sample.state))


def next_draws(device: torch.device) -> object:
    on_each = [torch.rand(2, device=each).cpu().tolist() for each in (device, "cpu")]
    return on_each, random.random(), np.random.random()


def _without_draws(batch: Batched, device: torch.device) -> Tensors:
    """Its outputs. A draw that changes none is harmless, and a race is not a draw."""

    def agree(one: Tensors, other: Tensors) -> bool:
        return all(same_bits(other.get(name), tensor) for name, tensor in one.items())

    def seeded(seed: int) -> Tensors:
        seed_everything(seed, device)
        return without_cache(batch(batch.given))

    seed_everything(0, device)
    untouched, first = next_draws(device), seeded(0)
    if next_draws(device) != untouched and not agree(first, seeded(1)) and agree(first, seeded(0)):
        raise ValueError("its result depends on random numbers, even with dropout turned off")
    return first


def _not_compiled() -> Tensors:
    raise UnsupportedError("each token would be compiled anew")


def _gap(one: Tensors, other: Tensors, output: str) -> float:
    names = [output] if output in one else one
    return max(largest_gap(one[name], other[name]) for name in names)


def _in_batches(forms: InBatches, sizes: tuple[int, ...] | None) -> Iterator[FormPair]:
    def sides(size: int, output: str) -> Sides:
        copies = forms.farthest(size)
        row = max(copies, key=lambda row: _gap(copies[row][-1], forms.alone[row], output))
        _, rows, place, _ = copies[row]
        return Sides(
            part=lambda: forms.row_of(forms.run([row]), 0, 1),
            whole=lambda: forms.row_of(forms.run(rows), place, size),
            names=(f"row {row} alone", f"a batch of {size}"),
            places=(Place(row=place, rows=size),),
        )

    forms.dims  # noqa: B018  # it raises if the outputs have no rows
    plain = forms.plain
    for size in sizes or sorted({*_DEFAULT_SIZES, forms.batch.size} - {1}):
        form = partial(forms.form, size)
        yield FormPair(batch_form(size), form, plain, promised=True, sides=partial(sides, size))


def _unpadded(forms: Unpadded) -> FormPair:
    def row_of(padded: Tensors, number: int) -> Tensors:
        return {name: padded[name][places[number]] for name, (_, places) in forms.layout.items()}

    def sides(output: str) -> Sides:
        both, numbers = (forms.form(), forms.plain()), range(len(forms.rows))
        number = max(numbers, key=lambda n: _gap(row_of(both[0], n), row_of(both[1], n), output))
        row, sequences = forms.rows[number], forms.sequences
        valid = tuple(sequences.valid[row])
        return Sides(
            part=lambda: {n: x for n, x in forms.alone(row).items() if n in forms.layout},
            whole=lambda: row_of(forms.padded(), number),
            names=(f"row {row} with no padding", "the padded batch"),
            places=(Place(row, forms.batch.size, (valid,), sequences.length),),
        )

    forms.layout  # noqa: B018  # it raises if the outputs have no rows
    return FormPair(Padding.name, forms.form, forms.plain, promised=True, sides=sides)


def _token_by_token(batch: Batched, declared: Cache) -> FormPair:
    def forms_of(batch: Batched) -> TokenByToken:
        return TokenByToken(batch, declared.argument, declared.prefill, declared.dim)

    def sides(output: str) -> Sides:
        """What padded positions hold may differ, so a row that shows it without them is traced."""
        sequences, gap = forms.sequences, _gap(forms.form(), forms.plain(), output)
        for row, valid in enumerate(sequences.valid if sequences.is_padded else ()):
            if len(valid) > declared.prefill:
                alone = forms_of(batch.with_arguments(sequences.alone(row)))
                if _gap(alone.form(), alone.plain(), output) >= _CLEAR * gap:
                    return _first_tokens(alone, output, f"row {row} ")
        return _first_tokens(forms, output, "")

    forms = forms_of(batch)
    forms.dims  # noqa: B018  # it raises if there is no cache, or no output to compare
    return FormPair(Cache.name, forms.form, forms.plain, promised=True, sides=sides)


def _first_tokens(forms: TokenByToken, output: str, row: str) -> Sides:
    def until(outputs: Tensors, count: int) -> Tensors:
        end, dims = forms.steps[count - 1].stop, forms.dims.items()
        return {n: outputs[n] if dim is None else outputs[n].narrow(dim, 0, end) for n, dim in dims}

    both, count = (forms.form(), forms.plain()), len(forms.steps)
    if None not in forms.dims.values():
        clear = _CLEAR * _gap(*both, output)
        shown = (
            n for n in range(1, count) if _gap(until(both[0], n), until(both[1], n), output) > clear
        )
        count = next(shown, count)
    length = forms.sequences.length
    return Sides(
        part=lambda: forms.joined(forms.in_steps(count)),
        whole=lambda: until(forms.in_one_pass(), count),
        names=(f"{row}token by token", "one pass"),
        places=tuple(
            Place(positions=(tuple(step), tuple(range(step.stop))), length=length)
            for step in forms.steps[:count]
        ),
    )


def _in_training(calls: _Calls) -> FormPair:
    training, inference = calls.batched(True), calls.batched(False)
    one = _without_draws(training, calls.prepared.device)
    other = without_cache(inference(inference.given))
    if not (common := [name for name in one if name in other]):
        raise ValueError("the two modes have no output in common")

    def outputs(batch: Batched) -> Callable[[], Tensors]:
        return lambda: {n: x for n, x in without_cache(batch(batch.given)).items() if n in common}

    form, plain = outputs(training), outputs(inference)
    sides = Sides(plain, form, ("inference mode", "training mode"))
    return FormPair(Training.name, form, plain, promised=True, sides=lambda _: sides)
