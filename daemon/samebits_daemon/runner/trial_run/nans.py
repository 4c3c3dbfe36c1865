"""Finds the op that makes a NaN from finite inputs, and decides whether that NaN is correct.

`log(-1)` and `0 / 0` are not defined, so their NaN is the right answer. One that comes from an
infinity along the way, or from a fused kernel, is not.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.cases import Defect, DefectKind
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.trial_run.unseeded import users_line
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.ops import (
    Args,
    Kwargs,
    Op,
    OpMode,
    Stack,
    is_view,
    op_name,
    outputs_of,
    tensors_in,
)
from samebits_daemon.torch_core.outputs import has_nan, inexact, on_host

# Besides the pointwise ops, these have finite arguments that they are not defined for.
_PARTLY_DEFINED = re.compile(r"(var|std)(_mean)?|nll_loss.*|_?linalg_.*|_foreach_.*")


def nans_in(
    prepared: PreparedCase, left_out: tuple[str, ...], *, differentiable: bool
) -> tuple[list[Defect], list[str]]:
    """A defect, or else a remark, if finite inputs give a NaN."""
    sample, tensors = prepared.inputs.named(prepared.device)
    # A buffer may hold an infinity, as a causal mask does.
    arguments = tensors_in((sample.args, sample.kwargs))
    if any(map(has_nan, tensors.values())) or any(map(_has_infinity, arguments)):
        return [], []
    del sample, tensors  # a large model's would stay resident

    def with_nan(*modes: OpMode, check: Check = Check.FORWARD) -> tuple[str, ...]:
        outputs = prepared.evaluate(check, Stack([Filling(0.0), *modes]))
        return tuple(n for n, output in outputs.items() if n not in left_out and has_nan(output))

    def in_gradients() -> list[Defect]:
        """If every output is finite, a NaN in a gradient is wrong: it would ruin training."""
        if not differentiable or prepared.workload.reference:
            return []
        outputs = prepared.evaluate(Check.FORWARD, Filling(0.0)).values()
        if any(map(_has_infinity, outputs)) or not (with_nans := with_nan(check=Check.BACKWARD)):
            return []
        with_nan(origins, check=Check.BACKWARD)
        first = sorted([*origins.wrong, *origins.undefined], key=lambda each: each.position)[:1]
        return [replace(each, check=Check.BACKWARD, outputs=with_nans) for each in first]

    outputs: tuple[str, ...] = ()
    origins = _Origins()
    with suppress(Exception):  # the checks report a workload that raises
        if not (outputs := with_nan()):
            return in_gradients(), []
        # A reference function says what is right, NaN included.
        if (remaining := with_nan(origins)) and origins.wrong and not prepared.workload.reference:
            return [replace(origins.wrong[0], outputs=remaining)], []
    cause = ""
    for first in origins.undefined[:1]:
        cause = f", rightly, from {first.op}" + f" at {first.source}" * bool(first.source)
    return [], [f"Finite inputs give NaN{cause}"] if outputs else []


class _Origins(OpMode):
    """Notes each op that makes a NaN. A correct NaN is replaced by 1, so that wrong ones show."""

    def __init__(self) -> None:
        super().__init__()
        self.wrong: list[Defect] = []
        self.undefined: list[Defect] = []
        self._position = -1

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self._position += 1
        given = list(tensors_in((args, kwargs)))
        if is_view(op) or any(map(has_nan, given)):
            return op(*args, **kwargs)
        right = _is_undefined(op, given, [*args, *kwargs.values()])
        result = op(*args, **kwargs)
        if made := list(filter(has_nan, outputs_of(op, args, kwargs, result))):
            name = f"{op.namespace}.{op.overloadpacket.__name__}"
            origin = Defect(
                kind=DefectKind.NAN, op=name, position=self._position, source=users_line()
            )
            (self.undefined if right else self.wrong).append(origin)
            for tensor in made if right else ():
                tensor.masked_fill_(tensor.isnan(), 1)
        return result


def _is_undefined(op: Op, given: list[Tensor], arguments: list[Any]) -> bool:
    """Whether the op is undefined for these arguments, given that it returned a NaN."""
    if any(type(each) is float and math.isnan(each) for each in arguments):
        return True
    if any(map(_has_infinity, given)):
        return False
    empty = any(not each.numel() for each in given)
    return empty or torch.Tag.pointwise in op.tags or bool(_PARTLY_DEFINED.fullmatch(op_name(op)))


def _has_infinity(tensor: Tensor) -> bool:
    return (
        inexact(tensor)
        and tensor.element_size() > 1
        and not tensor.is_nested
        and bool(on_host(tensor).isinf().any())
    )
