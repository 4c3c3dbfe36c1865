"""The tracer as `samebits explain` uses it, on one workload and with exact comparisons."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.model.traces import INPUT, RESULTS, Site, Trace
from samebits_daemon.suites.workload import Call, Sample
from samebits_daemon.torch_core.ops import Args, Kwargs, Op
from samebits_daemon.torch_core.outputs import inexact, on_host
from samebits_daemon.tracer.schemas import Schema
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tensors import dense_parts
from samebits_daemon.tracer.tracer import Begun, Tracer, unobserved, written_tensors

# Called before an op runs. It returns a function, which takes the outputs and returns their errors.
Audit = Callable[[Op, Args, Kwargs], Callable[[Sequence[Tensor]], Sequence[float]]]
Watch = Callable[[int, Op, Args, Kwargs], object]  # called before an op runs, with its position
_SUMMABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class WorkloadTracer(Tracer):
    """Records the ops of the calls that it `follows`, and of every backward pass.

    Its digests ignore a tensor's layout and the bits of its NaNs, as a sweep does.
    """

    def __init__(self, audit: Audit | None = None, watch: Watch | None = None) -> None:
        super().__init__(Sites(WorkloadTracer._call.__code__))
        self._audit, self._watch, self._inside = audit, watch, False

    def restart(self) -> None:
        super().restart()
        self._allocations: dict[Site, None] = {}
        self._errors: dict[int, float] = {}
        self._audits: dict[int, Callable[[Sequence[Tensor]], Sequence[float]]] = {}

    def follows(self, call: Call) -> Call:
        return partial(self._call, call)

    def _call(self, call: Call, sample: Sample) -> Any:
        self._inside = True
        try:
            return call(sample)
        finally:
            self._inside = False

    def take(self, results: Iterable[Tensor]) -> Trace:
        """The run so far. Call it outside the mode."""
        results = list(self.parts(results))  # a subclass needs its own dispatch to give its values
        with unobserved():
            last = self.begin(RESULTS, results)
            last.site = Site()
            self.end(last, [])
            chunk = self.rows.send(0).packed()
        rows = chunk.inputs[len(chunk.inputs) - len(last.inputs) * INPUT.size :]
        result = (last.arguments, *(digest for digest, *_ in INPUT.iter_unpack(rows)))
        trace = Trace(chunk, result, tuple(self._allocations), tuple(self._errors.items()))
        self.restart()
        return trace

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        followed = self._inside or torch._C._current_autograd_node() is not None
        return super().run(op, args, kwargs) if followed else op(*args, **kwargs)

    def allocated(self, tensor: Tensor) -> None:
        if tensor.layout is torch.strided:
            # Otherwise an op that fills a part of it would seem to cause differences in the rest.
            tensor.zero_()
            self._allocations[self.sites.here()] = None

    def begin_op(self, schema: Schema, op: Op, args: Args, kwargs: Kwargs) -> Begun:
        begun = super().begin_op(schema, op, args, kwargs)
        if self._watch:
            self._watch(self._position, op, args, kwargs)
        if self._audit and isinstance(op, torch._ops.OpOverload):
            self._audits[id(begun)] = self._audit(op, args, kwargs)
        return begun

    def end_op(
        self, begun: Begun, schema: Schema, op: Op, args: Args, kwargs: Kwargs, result: Any
    ) -> None:
        super().end_op(begun, schema, op, args, kwargs, result)
        if (errors_of := self._audits.pop(id(begun), None)) and not begun.generator:
            written = written_tensors(schema, op, args, kwargs, result)
            written = written[: len(result)] if schema.updates_statistics else written
            for tensor, error in zip(written, errors_of(written), strict=True):
                for part in dense_parts([tensor] if error else []):
                    self._errors[self.writer(part)] = error

    def parts(self, tensors: Iterable[Tensor]) -> Iterable[Tensor]:
        for tensor in tensors:
            parts = list(dense_parts([tensor]))
            # A subclass need not say where it keeps its values.
            yield from parts or dense_parts([] if tensor.is_meta else [on_host(tensor)])

    def digest(self, tensor: Tensor, sketch: bool = False) -> int:
        return super().digest(_with_one_nan(on_host(tensor)))

    def arranged(self, tensor: Tensor) -> tuple[Tensor, int]:
        return tensor, 0


def _with_one_nan(tensor: Tensor) -> Tensor:
    if not inexact(tensor) or (tensor.dtype in _SUMMABLE and not math.isnan(tensor.sum().item())):
        return tensor
    wide = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    wide = wide if wide.dtype in _SUMMABLE else wide.float()
    nans = wide.isnan()
    return wide.masked_fill(nans, math.nan) if nans.any() else tensor
