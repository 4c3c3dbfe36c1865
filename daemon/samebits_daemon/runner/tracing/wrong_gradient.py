"""Finds the autograd node whose backward pass is not the derivative of its forward pass.

Move an input a little, and every value in the graph moves with it. For a right node, its outputs'
movement times their gradients equals its inputs' movement times the gradients that it gives them.
What the nodes miss by adds up to what the whole gradient misses by.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.records import FirstOp
from samebits_daemon.runner.tracing.value_recorder import first_op_at
from samebits_daemon.suites.workload import Call, Sample
from samebits_daemon.torch_core.autograd import gradients
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, tensors_in
from samebits_daemon.torch_core.outputs import Function, Tensors, on_host
from samebits_daemon.tracer.schemas import schema_of
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tracer import unobserved

Edge = tuple[Any, int]  # a node, and which of its forward pass's outputs is meant

_STEP = 1e-6  # of each element
_SHARE = 0.01  # of the largest miss, from which a custom backward pass is suspected first


class EdgeRecorder(OpMode):
    """Keeps the value on each edge of the graph, in the order in which ops first read them."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._sites = Sites(EdgeRecorder._call.__code__)
        self.values: dict[Edge, Tensor] = {}
        self._ops: list[FirstOp] = []
        self._newest: list[int] = []  # the number of the newest node, at each op

    def follows(self, call: Call) -> Call:
        return partial(self._call, call)

    def _call(self, call: Call, sample: Sample) -> Any:
        return call(sample)

    def record(self, function: Function, leaves: Tensors) -> tuple[Tensors, dict[Edge, Tensor]]:
        self.values, self._ops, self._newest = {}, [], []
        with self:
            outputs = function(leaves)
        self._keep(outputs.values())
        return outputs, self.values

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self._keep(tensors_in((args, kwargs)))
        if (site := self._sites.here()).source or site.module or not schema_of(op).passes:
            self._ops.append(first_op_at(schema_of(op).name, site, len(self._ops)))
            self._newest.append(torch._C._autograd._get_sequence_nr() - 1)
        return op(*args, **kwargs)

    def _keep(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor.grad_fn and (edge := (tensor.grad_fn, tensor.output_nr)) not in self.values:
                with unobserved():
                    self.values[edge] = on_host(tensor).clone()

    def op_of(self, node: Any) -> FirstOp:
        """A node is made just before the first op of its forward pass runs."""
        op = self._ops[min(bisect_left(self._newest, node._sequence_nr()), len(self._ops) - 1)]
        return replace(op, backward=True, name=node.name() if _is_custom(node) else op.name)


def wrong_node(
    recorder: EdgeRecorder, function: Function, point: Tensors, name: str, upstream_for: Function
) -> tuple[FirstOp, str] | None:
    """The node that is most to blame for the gradient of `name`, and a sentence on it."""
    start = point[name].detach()
    size = start.abs().nan_to_num(0, 0, 0)
    noise = torch.rand(start.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    direction = size.clamp_min(0.01 * float(size.mean()) or 1.0) * (2 * noise - 1).to(start.device)

    def moved(step: float) -> Tensors:
        values = point | {name: start + step * direction}
        return {each: x.detach().clone().requires_grad_() for each, x in values.items()}

    ahead, behind = (list(recorder.record(function, moved(s))[1].values()) for s in (_STEP, -_STEP))
    outputs, values = recorder.record(function, leaves := moved(0.0))
    if (
        not [x.shape for x in ahead]
        == [x.shape for x in behind]
        == [x.shape for x in values.values()]
    ):
        return None
    slopes = {e: (a - b) / (2 * _STEP) for e, a, b in zip(values, ahead, behind, strict=True)}
    slopes[torch.autograd.graph.get_gradient_edge(leaves[name]).node, 0] = on_host(direction)

    sums: dict[Any, tuple[float, float]] = {}  # in the order of the backward pass

    def compare(node: Any, given: Sequence[Tensor | None], got: Sequence[Tensor | None]) -> None:
        by_differences = _product(slopes, [(node, n) for n in range(len(got))], got)
        by_backward = _product(slopes, node.next_functions, given)
        if by_differences is not None and by_backward is not None:
            sums[node] = by_backward, by_differences

    for node in {node for node, _ in values}:
        node.register_hook(partial(compare, node))
    gradients(outputs, leaves, upstream_for(outputs))
    if (node := _most_to_blame(sums)) is None:
        return None
    op, (by_backward, by_differences) = recorder.op_of(node), sums[node]
    return op, (
        f"Along a random direction, {node.name()} gives {by_backward:.6g}, and finite differences "
        f"of its forward pass give {by_differences:.6g}."
    )


def _product(
    slopes: dict[Edge, Tensor], edges: Iterable[Edge], found: Sequence[Tensor | None]
) -> float | None:
    """None if a value is not known. Every other leaf stands still."""
    total = 0.0
    for edge, gradient in zip(edges, found, strict=True):
        if gradient is None or edge[0] is None:
            continue
        if edge not in slopes:
            if hasattr(edge[0], "variable"):
                continue
            return None
        slope = slopes[edge]
        terms = on_host(gradient).conj() * slope.where(slope.isfinite(), 0)
        total += float(terms.sum().real)
    return total


def _most_to_blame(sums: dict[Any, tuple[float, float]]) -> Any:
    for node, (by_backward, by_differences) in sums.items():
        if math.isfinite(by_differences) and not math.isfinite(by_backward):
            return node
    misses = {node: abs(a - b) for node, (a, b) in sums.items() if math.isfinite(a - b)}
    largest = max(misses.values(), default=0.0)
    # An op that reads a detached value misses too, and that is on purpose.
    custom = [n for n, miss in misses.items() if _is_custom(n) and miss >= _SHARE * largest]
    return max(custom or misses, key=misses.__getitem__) if largest else None


def _is_custom(node: Any) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)
