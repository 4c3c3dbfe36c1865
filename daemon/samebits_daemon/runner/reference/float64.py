"""The reference: the same workload on the same inputs, with every op widened to float64.

A user's `reference` function takes the workload's place. Without one, 16-bit work that does not
run in float64 gets its reference in float32.
"""

import math
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.checks import PAIRED
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.names import amount
from samebits_daemon.runner.case.inputs import Convert
from samebits_daemon.runner.case.large_storages import LargeStorage
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks import variants
from samebits_daemon.runner.checks.by_name import pairs_of
from samebits_daemon.runner.checks.pairs import CANNOT
from samebits_daemon.runner.reference.perturbations import InputPerturbation
from samebits_daemon.runner.reference.wide_weights import WideStorage, WideWeights
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.ops import OpMode, Stack
from samebits_daemon.torch_core.outputs import Tensors, dtype_name
from samebits_daemon.torch_core.widening import Widened, float64_default, own_limits, widen

# Wide weights beyond this size, or beyond a quarter of the runner's memory, are made op by op.
MOST_WIDE_BYTES = 1 << 30


def _may_use_float32(prepared: PreparedCase) -> bool:
    own = FORMATS.get(prepared.case.dtype)
    return prepared.workload.is_users and own is not None and own.eps > FORMATS["float32"].eps


def widest_reference(prepared: PreparedCase, check: Check) -> tuple[Tensors, torch.dtype]:
    """The reference and its dtype. If float32 fails too, raises the error from float64."""
    try:
        return reference(prepared, check), torch.float64
    except Exception:
        if _may_use_float32(prepared):
            with suppress(Exception):
                return reference(prepared, check, torch.float32), torch.float32
        raise


def reference_dtype(prepared: PreparedCase, check: Check) -> torch.dtype:
    if _may_use_float32(prepared):
        with suppress(Exception):  # if this fails, the perturbed runs report it
            return widest_reference(prepared, check)[1]
    return torch.float64


def reference(
    prepared: PreparedCase,
    check: Check,
    dtype: torch.dtype = torch.float64,
    perturb_input: Convert = lambda flat: flat,
    perturbation: OpMode | None = None,
) -> Tensors:
    """For a check of pairs, the reference is that of the plain forms."""
    case = prepared.case
    to_dtype = widen if dtype is torch.float64 else _to_float32
    modes: list[OpMode] = [Canonical(case.dtype)] if case.traits and case.traits.not_unique else []
    modes += [perturbation] if perturbation else []
    modes += [Widened(case.dtype)] if dtype is torch.float64 else []

    def convert(flat: Tensor) -> Tensor:
        return perturb_input(to_dtype(flat))

    with _computing_in(dtype), own_limits(case.dtype, dtype):
        if not prepared.inputs.mapped:
            return _results(prepared.converted(convert), check, Stack(modes))
        perturb = perturb_input.piece if isinstance(perturb_input, InputPerturbation) else None
        weights = WideWeights(dtype, perturb, op_by_op=_needs_op_by_op(prepared, check, dtype))
        written = prepared.inputs.storages_of(prepared.written)
        wide = prepared.converted(convert, partial(_widened, weights, written))
        with weights.active():
            try:
                results = _results(wide, check, Stack([*modes, *weights.modes()]))
            finally:
                prepared.workload.captured.bind({})  # or the model would hold the wide weights
            weights.keep(results.values())
            return {name: result.detach() for name, result in results.items()}  # as graphs would


def _results(wide: PreparedCase, check: Check, mode: Stack) -> Tensors:
    if own := wide.workload.reference:
        wide = replace(wide, function=own)
        if check is Check.BACKWARD:
            _require_the_same_weights(wide)
    if check not in PAIRED:
        return wide.evaluate(check, mode)
    with mode:
        if check is Check.VARIANTS:  # its pairs share one plain form, so run that only once
            return variants.plain(wide)
        found: Tensors = {}
        for pair in pairs_of(wide, check):
            with suppress(*CANNOT):
                found |= pair.plain()
        return found


def _needs_op_by_op(prepared: PreparedCase, check: Check, dtype: torch.dtype) -> bool:
    """Raises UnsupportedError if not even that fits."""
    floats = [each for each in prepared.inputs.mapped if each.dtype.is_floating_point]
    size = sum(each.size // each.dtype.itemsize for each in floats) * dtype.itemsize
    limit = prepared.memory_limit or math.inf
    if check is Check.BACKWARD and size > limit:
        raise UnsupportedError(
            f"its gradients take {amount(size)} in {dtype_name(dtype)}, and a runner's memory "
            f"limit is {amount(limit)}"
        )
    return size > min(MOST_WIDE_BYTES, limit / 4)


def _widened(
    weights: WideWeights, written: Container[int], narrow: LargeStorage, number: int
) -> LargeStorage | None:
    """None for a storage that is converted whole, as small ones are."""
    if narrow.dtype.is_complex or number in written:
        return None
    if not narrow.dtype.is_floating_point or narrow.dtype.itemsize > weights.dtype.itemsize:
        return narrow
    return WideStorage(narrow, number, weights)


def _to_float32(flat: Tensor) -> Tensor:
    return flat.float() if flat.is_floating_point() and flat.element_size() < 4 else flat


@contextmanager
def _computing_in(dtype: torch.dtype) -> Iterator[None]:
    with float64_default():
        torch.set_default_dtype(dtype)
        yield


def _require_the_same_weights(prepared: PreparedCase) -> None:
    """A reference with weights of its own would give zeros for the workload's gradients."""
    workload, (sample, leaves) = prepared.workload, prepared.inputs.fresh(prepared.device)
    if unused := sorted((leaves.keys() & sample.state.keys()) - workload.reference_state):
        raise UnsupportedError(f"its reference function does not use {unused[0]}")
