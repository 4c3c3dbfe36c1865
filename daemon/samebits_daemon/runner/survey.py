"""The trial run, which learns a case's traits by watching its ops and never from its name."""

import random
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits_daemon.model.cases import Traits
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.runner.canonical import Canonical
from samebits_daemon.runner.ops import Args, Kwargs, Op, OpMode, Stack, is_view, op_name, tensors_in
from samebits_daemon.runner.outputs import Tensors, dtype_name, inexact, on_host
from samebits_daemon.runner.reference import Widened, float64_default, widen
from samebits_daemon.runner.subject import Subject, gradients, seed_everything

_ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted"}
_ALLOCATING |= {"new_empty", "new_empty_strided"}
# The ops that TF32 can reach, by a part of their names. Recurrent layers follow cuDNN's switch.
_FAMILIES = {
    "matmul": ("mm", "addmv", "attention", "linalg", "linear", "cdist", "euclidean", "rnn"),
    "conv": ("conv", "rnn"),
}


class _Watch(OpMode):
    def __init__(self, dtype: str, fill: float = 0.0) -> None:
        super().__init__()
        self._dtype, self._fill = coarsest(dtype) or "float32", fill
        self.names: set[str] = set()
        self.precision = ""
        self.random = False

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator)]
        generator = given[0] if given else torch.default_generator
        before = generator.get_state()
        result = op(*args, **kwargs)
        self.random |= not torch.equal(before, generator.get_state())
        name = op_name(op)
        self.names.add(name)
        for tensor in () if is_view(op) else tensors_in(result):
            dtype = dtype_name(tensor.dtype)
            if name in _ALLOCATING and tensor.layout is torch.strided:
                tensor.fill_(self._fill if inexact(tensor) else int(self._fill != 0))
            # The reference keeps a cast to below the case's own type, so it excuses nothing.
            elif name != "_to_copy" or coarsest(self._dtype, dtype) == self._dtype:
                self.precision = coarsest(self.precision, dtype)
        return result


def survey(subject: Subject) -> Traits:
    try:
        return _survey(subject, wide=False)
    except RuntimeError:
        # The CPU may lack this dtype where an accelerator has it.
        with float64_default():
            traits = _survey(subject, wide=True)
        own = coarsest(subject.case.dtype)
        return replace(traits, precision=own, backward_precision=own)


def _survey(subject: Subject, *, wide: bool) -> Traits:
    dtype = subject.case.dtype

    def forward(watch: _Watch) -> tuple[Tensors, Tensors]:
        sample, leaves = subject.inputs.fresh(subject.device, widen if wide else None)
        modes = [canonical, watch, *([Widened(dtype)] if wide else [])]
        return subject.call(sample, Stack(modes)), leaves

    watch, canonical = _Watch(dtype), Canonical(dtype)
    seed_everything()
    before = _other_generators()
    outputs, leaves = forward(watch)
    drew_elsewhere = before != _other_generators()
    precision = watch.precision

    uninitialised: tuple[str, ...] = ()
    if watch.names & _ALLOCATING:
        poisoned, _ = forward(_Watch(dtype, fill=float("nan")))
        uninitialised = tuple(n for n in outputs if _shows_fill(outputs[n], poisoned.get(n)))

    kept = {name: output for name, output in outputs.items() if name not in uninitialised}
    differentiable = bool(leaves) and any(output.requires_grad for output in kept.values())
    if differentiable:
        # A backward pass that fails is reported by the backward check, on every device.
        with suppress(Exception):
            upstream = subject.upstream_for(kept)
            with watch:
                gradients(kept, leaves, upstream)

    return Traits(
        differentiable=differentiable,
        random=watch.random or drew_elsewhere,
        precision=precision,
        backward_precision=watch.precision,
        families=tuple(
            family
            for family, parts in _FAMILIES.items()
            if any(part in name for name in watch.names for part in parts)
        ),
        not_unique=canonical.seen,
        uninitialised=uninitialised,
    )


def _other_generators() -> object:
    return random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]


def _shows_fill(zeroed: Tensor, poisoned: Tensor | None) -> bool:
    if poisoned is None or zeroed.shape != poisoned.shape:
        return True
    zeroed, poisoned = on_host(zeroed), on_host(poisoned)
    if inexact(zeroed):
        return not torch.equal(zeroed.isnan(), poisoned.isnan())
    return not torch.equal(zeroed, poisoned)
