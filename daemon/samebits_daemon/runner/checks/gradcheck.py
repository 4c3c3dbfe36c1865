"""`gradcheck` and `gradgradcheck`: reentrancy in the case's own dtype, then correctness in float64.

The second is the first, applied to the function from inputs and upstream gradients to gradients.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from msgspec.structs import replace

from samebits.records import Check, Status
from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Disagreement, Runs
from samebits_daemon.runner.case.distinct_results import DistinctResults
from samebits_daemon.runner.case.prepared_case import (
    NO_MODE,
    Mode,
    PreparedCase,
    as_gradients,
    differentiable_once,
    gradients,
)
from samebits_daemon.runner.checks.derivatives import Function, compare_derivatives
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.checks.stopped import with_stops_held
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import pack_result
from samebits_daemon.torch_core.autograd import has_node
from samebits_daemon.torch_core.failures import (
    DEVICE_ERRORS,
    PartialError,
    UnsupportedError,
    classify,
)
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, Stack, op_name, tensors_in
from samebits_daemon.torch_core.outputs import Tensors, dense, dtype_name, inexact, on_host
from samebits_daemon.torch_core.widening import WIDE, Widened, float64_default, widen

_OPTIMISED_SCRIPT = "torch::jit::(anonymous namespace)::DifferentiableGraphBackward"


class _FirstOrder:
    def __init__(self, prepared: PreparedCase) -> None:
        self._prepared = prepared

    def leaves(self) -> Tensors:
        return self._prepared.leaves()

    def __call__(self, leaves: Tensors) -> Tensors:
        return self._prepared.at(leaves)


class _SecondOrder(_FirstOrder):
    _PREFIX = "the upstream gradient of "

    def leaves(self) -> Tensors:
        upstream = self._prepared.upstream_for(self._prepared.at(super().leaves()))
        return super().leaves() | {
            self._PREFIX + n: t.requires_grad_() for n, t in upstream.items()
        }

    def __call__(self, leaves: Tensors) -> Tensors:
        inputs = {n: leaf for n, leaf in leaves.items() if not n.startswith(self._PREFIX)}
        upstream = {n.removeprefix(self._PREFIX): t for n, t in leaves.items() if n not in inputs}
        found = gradients(self._prepared.at(inputs), inputs, upstream, differentiable=True)
        if differentiable_once(found):
            raise UnsupportedError("a backward pass in it is marked once_differentiable")
        # A gradient with no graph claims to be constant, and differences must test that too.
        found = {name: dense(gradient) for name, gradient in found.items()}
        return as_gradients(
            {n: t if t.requires_grad else t.detach().requires_grad_() for n, t in found.items()}
        )


_ORDERS = {Check.GRADCHECK: _FirstOrder, Check.GRADGRADCHECK: _SecondOrder}


@contextmanager
def reusable_graph(prepared: PreparedCase, check: Check) -> Iterator[tuple[Tensors, Tensors]]:
    """The outputs and the leaves of the function that this check differentiates."""
    if check is Check.GRADGRADCHECK:
        prepared.require_eager(check)  # compiled code has no double backward
        _require_dense(prepared)
    function = _ORDERS[check](prepared)
    with _keeping_buffers(prepared):
        leaves = function.leaves()
        yield function(leaves), leaves


def observe(prepared: PreparedCase, task: Observe, _keep: SaveTensors) -> Runs:
    with reusable_graph(prepared, task.check) as (outputs, leaves):
        runs = _reentrancy(prepared, outputs, leaves, max(2, task.repeats))
    del outputs, leaves  # the float64 graph needs the memory
    if not task.first:
        return runs
    try:
        wide = prepared.converted(widen)
        return replace(runs, disagreement=_correctness(wide, task.check))
    except UnsupportedError as error:
        raise PartialError(str(error), runs) from error


def _keeping_buffers(prepared: PreparedCase) -> Mode:
    """A compiled backward pass may overwrite what the forward pass saved, and so run only once."""
    if not prepared.flags.get("compile"):
        if not (prepared.workload.is_users and "torch._dynamo" in sys.modules):
            return NO_MODE
        torch.compiler.reset()  # the workload may compile a part of itself
    from torch._functorch import config

    # Inductor's cache ignores the setting, and would give the code that `backward` compiled.
    own_cache = torch.compiler.config.patch(cache_key_tag="no donation")  # type: ignore[attr-defined]
    return Stack([config.patch(donated_buffer=False), own_cache])


def as_torch_sends(upstream: Tensors) -> Tensors:
    """Positive and of length 1, as in torch's fast gradcheck.

    A race's size goes with the upstream gradient: only so does `nondet_tol` mean what torch's does.
    """
    made = {}
    for name, tensor in upstream.items():
        positive = on_host(tensor).real.double().abs()
        # In float32, so that the order of the sum, which differs between CPUs, leaves no trace.
        length = float(positive.norm().float())
        made[name] = (positive / length if length else positive + 1).to(tensor)
    return made


def copies(upstream: Tensors) -> Tensors:
    """A backward pass may change what it is given."""
    return {name: tensor.clone() for name, tensor in upstream.items()}


def _reentrancy(prepared: PreparedCase, outputs: Tensors, leaves: Tensors, passes: int) -> Runs:
    """Backward passes of one graph. float64 would hide a race: its sums are often exact."""
    upstream = as_torch_sends(prepared.upstream_for(outputs))

    def backward() -> Tensors:
        return gradients(outputs, leaves, copies(upstream), retain=True)

    distinct = DistinctResults(backward())
    recent = [distinct.first]  # and the last result that differed
    widest = scale = 0.0
    for _ in range(passes - 1):
        if result := distinct.add(backward()):
            for earlier in recent:
                for each in distance(result, earlier):
                    widest, scale = max(widest, each.max_abs), max(scale, each.scale)
            recent[1:] = [result]
    digests = (digest_of(pack_result(distinct.first)), *distinct.close())
    return Runs(
        count=passes,
        digests=digests,
        differed_in_process=len(digests) > 1,
        nondet_tol=widest,
        gradient_scale=scale,
    )


class _StaysWide(OpMode):
    """Stops at an op that takes a differentiable float64 value below float64."""

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        narrow = [t.dtype for t in tensors_in(result) if inexact(t) and t.dtype not in WIDE]
        wide = any(t.requires_grad and t.dtype in WIDE for t in tensors_in((args, kwargs)))
        copies_shape = op_name(op).endswith("_like") or op_name(op).startswith("new_")
        if narrow and wide and not copies_shape:
            raise UnsupportedError(
                f"it drops to {dtype_name(narrow[0])} inside, and differences need float64"
            )
        return result


def _require_dense(prepared: PreparedCase) -> None:
    if any(leaf.layout is not torch.strided for leaf in prepared.leaves().values()):
        raise UnsupportedError("a sparse input cannot be perturbed")


def _correctness(wide: PreparedCase, check: Check) -> Disagreement | None:
    if "float64" not in wide.features:
        raise UnsupportedError("this device has no float64")
    _require_dense(wide)
    # A workload that captures float32 weights runs in float64 only when each op is widened.
    for mode in (NO_MODE,) if wide.flags.get("compile") else (NO_MODE, Widened("float64")):
        with float64_default(), mode:
            try:
                wide.at(wide.leaves(), _StaysWide())
            except UnsupportedError:
                raise
            except Exception as error:  # a kernel's wrapper may refuse float64 in any way
                status, reason = classify(error)
                if status is Status.REFUSED or isinstance(error, DEVICE_ERRORS):
                    raise
                continue
            return _compared(wide, check)
    raise UnsupportedError(f"it does not run in float64: {reason}")


def _compared(wide: PreparedCase, check: Check) -> Disagreement | None:
    """With plain differences, and if those do not agree, with the stopped values held fixed."""
    function, eager = _ORDERS[check](wide), _ORDERS[check](wide.eager())
    irregular = wide.case.traits.irregular if wide.case.traits else {}

    def compare(differenced: Function) -> Disagreement | None:
        leaves = function.leaves()
        return compare_derivatives(function, differenced, leaves, wide.upstream_for, irregular)

    def differenced() -> Iterator[Function]:
        yield function
        yield from with_stops_held(eager, eager.leaves)  # a mode does not see inside compiled code

    failures: list[Disagreement | UnsupportedError] = []
    for each in differenced():
        try:
            if (disagreement := compare(each)) is None:
                return None
            failures.append(disagreement)
        except UnsupportedError as error:
            failures.append(error)
    failure = failures[:2][-1]  # that of the first form that holds its stops, if there is one
    if isinstance(failure, UnsupportedError):
        raise failure
    if _detaches_in_optimised_script(wide.eager()):
        raise UnsupportedError("it stops a gradient in TorchScript, where no value can be held")
    return failure


class _Detaches(OpMode):
    """An optimised script runs on detached inputs, so its own `detach` meets no gradient."""

    seen = False

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self.seen |= op_name(op) == "detach" and not args[0].requires_grad
        return op(*args, **kwargs)


def _detaches_in_optimised_script(wide: PreparedCase) -> bool:
    outputs = wide.at(wide.leaves(), detaches := _Detaches())
    return detaches.seen and has_node(_OPTIMISED_SCRIPT, outputs.values())
