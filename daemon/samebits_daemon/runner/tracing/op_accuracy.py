"""Compares one op with itself in float64, on the very inputs that it was given."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.evidence import Difference, LocalErrorSettings
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.runner.case.inputs import Convert
from samebits_daemon.runner.reference.element_floors import floors_of
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.local_errors import local_errors
from samebits_daemon.tensors.results import Output, unpack_result
from samebits_daemon.torch_core.errors import DEVICE_ERRORS
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, Stack, outputs_of, tensors_in
from samebits_daemon.torch_core.outputs import Tensors, dtype_name, inexact
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.widening import Widened, widen

_PERTURBED_RUNS = 3


class OpAccuracy:
    def __init__(self, limits: RoundingLimits) -> None:
        self._limits = limits
        self._random = torch.Generator().manual_seed(0)

    def __call__(
        self, op: Op, args: Args, kwargs: Kwargs
    ) -> Callable[[Sequence[Tensor]], list[float]]:
        given = tree_map_only(Tensor, lambda t: t.detach().to("cpu", copy=True), (args, kwargs))
        given = tree_map_only(torch.device, lambda _: torch.device("cpu"), given)
        return partial(self._errors, op, given)

    def _errors(self, op: Op, given: tuple[Args, Kwargs], made: Sequence[Tensor]) -> list[float]:
        """Each output's largest error if it is beyond rounding, else 0."""
        references = self._in_float64(op, given, 0.0) if any(map(inexact, made)) else []
        if len(references) != len(made):
            return [0.0] * len(made)
        dtypes = [dtype_name(each.dtype) for each in tensors_in(given)]
        errors = []
        for slot, (output, reference) in enumerate(zip(made, references, strict=True)):
            # A cast's result is as good as its coarser side.
            precision = coarsest(dtype_name(output.dtype), *dtypes)
            error = 0.0
            if inexact(output) and precision and (gap := _difference(output, reference)).size:
                rounding = self._limits.of(precision)
                excess = gap.max_abs / rounding.limit - rounding.unit(gap.scale, 0.0)
                if (
                    excess > 0 and excess > self._floor(op, given, slot, reference, rounding.eps)
                ) or (
                    gap.differing
                    and self._fails_locally(op, given, slot, output, reference, precision)
                ):
                    error = gap.max_abs
            errors.append(error)
        return errors

    def _fails_locally(
        self,
        op: Op,
        given: tuple[Args, Kwargs],
        slot: int,
        output: Tensor,
        reference: Tensor,
        precision: str,
    ) -> bool:
        def run(perturb: Convert, mode: OpMode | None) -> Tensors:
            args, kwargs = tree_map_only(Tensor, lambda t: perturb(widen(t)).clone(), given)
            with Stack([mode] if mode else []), Widened("float32"):
                return {"": outputs_of(op, args, kwargs, op(*args, **kwargs))[slot]}

        def fails(floors: dict[str, Output] | None) -> bool:
            found = local_errors(
                ours, theirs, floors, LocalErrorSettings(self._limits, precision, "")
            )
            return any(each.worst().units > limit for each in found.values())

        ours, theirs, limit = _result(output), _result(reference), self._limits.of(precision).limit
        floors = (floors_of(run, precision, torch.float64, thorough) for thorough in (False, True))
        return fails(None) and all(map(fails, floors))

    def _floor(
        self, op: Op, given: tuple[Args, Kwargs], slot: int, reference: Tensor, eps: float
    ) -> float:
        perturbed = (self._in_float64(op, given, eps) for _ in range(_PERTURBED_RUNS))
        moved = [_difference(outputs[slot], reference).max_abs for outputs in perturbed if outputs]
        return max(moved, default=math.inf)

    def _in_float64(self, op: Op, given: tuple[Args, Kwargs], perturb: float) -> list[Tensor]:
        """No outputs if the CPU cannot run it so."""

        def fresh(tensor: Tensor) -> Tensor:
            wide = widen(tensor).clone()
            if perturb and inexact(wide) and wide.layout is torch.strided:
                factors = torch.empty(wide.shape, dtype=torch.float64, device="cpu")
                wide *= factors.uniform_(1 - perturb, 1 + perturb, generator=self._random)
            return wide

        try:
            args, kwargs = tree_map_only(Tensor, fresh, given)
            return outputs_of(op, args, kwargs, Widened("float32").run(op, args, kwargs))
        except DEVICE_ERRORS:
            raise
        except (RuntimeError, TypeError):
            return []


def _difference(output: Tensor, reference: Tensor) -> Difference:
    return distance(_result(output), _result(reference))[0]


def _result(tensor: Tensor) -> dict[str, Output]:
    return unpack_result(b"".join(to_result({"": tensor})))
