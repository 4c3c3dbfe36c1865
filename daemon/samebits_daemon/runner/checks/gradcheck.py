"""`gradcheck` and `gradgradcheck`: reentrancy in the case's own dtype, then correctness in float64.

`gradgradcheck` is `gradcheck` applied to the backward pass. The comparison with finite differences
is in `torch_core/checks/derivatives.py`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from samebits.records import Check, Status
from samebits_daemon.messages import Observe
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.evidence import Disagreement, Runs
from samebits_daemon.runner.case.distinct_results import DistinctResults
from samebits_daemon.runner.case.prepared_case import NO_MODE, Mode, PreparedCase
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import pack_result
from samebits_daemon.torch_core.autograd import (
    has_node,
)
from samebits_daemon.torch_core.checks.backward import (
    as_torch_sends,
    backward_again,
    backward_of,
    with_upstream,
)
from samebits_daemon.torch_core.checks.derivatives import Gradcheck, Uniform
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.failures import PartialError, classify
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, Stack, op_name, tensors_in
from samebits_daemon.torch_core.outputs import (
    Function,
    Tensors,
    dtype_name,
    inexact,
)
from samebits_daemon.torch_core.widening import WIDE, Widened, float64_default, widen

_OPTIMISED_SCRIPT = "torch::jit::(anonymous namespace)::DifferentiableGraphBackward"


def _function(prepared: PreparedCase, check: Check) -> Function:
    return backward_of(prepared.at) if check is Check.GRADGRADCHECK else prepared.at


def _leaves(prepared: PreparedCase, check: Check) -> Tensors:
    if check is not Check.GRADGRADCHECK:
        return prepared.leaves()
    upstream = prepared.upstream_for(prepared.at(prepared.leaves()))
    return with_upstream(prepared.leaves(), upstream)


@contextmanager
def reusable_graph(prepared: PreparedCase, check: Check) -> Iterator[tuple[Tensors, Tensors]]:
    """The outputs and the leaves of the function that this check differentiates."""
    if check is Check.GRADGRADCHECK:
        prepared.require_eager(check)  # compiled code has no double backward
        _require_dense(prepared)
    with _keeping_buffers(prepared):
        leaves = _leaves(prepared, check)
        yield _function(prepared, check)(leaves), leaves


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


def _reentrancy(prepared: PreparedCase, outputs: Tensors, leaves: Tensors, passes: int) -> Runs:
    """Backward passes of one graph. float64 would hide a race: its sums are often exact."""
    upstream = as_torch_sends(prepared.upstream_for(outputs))
    backward = partial(backward_again, outputs, leaves, upstream)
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
    with float64_default(), in_float64(wide):
        return _compared(wide, check)


def in_float64(wide: PreparedCase) -> Mode:
    return Widened(dtype) if (dtype := widened_up_to(wide)) else NO_MODE


def widened_up_to(wide: PreparedCase) -> str:
    """The argument of the `Widened` mode that keeps it in float64, or "" if it needs none.

    It may hold float32 weights, or call `.float()`, as a norm does. Raises UnsupportedError.
    """
    own = coarsest(wide.case.dtype, "float32") if wide.workload.is_users else "float64"
    for dtype in ("",) if wide.flags.get("compile") else ("", str(own)):
        try:
            with float64_default(), Widened(dtype) if dtype else NO_MODE:
                wide.at(wide.leaves(), _StaysWide())
        except UnsupportedError as error:
            reason = str(error)
        except Exception as error:  # a kernel's wrapper may refuse float64 in any way
            status, said = classify(error)
            if status is Status.REFUSED or isinstance(error, DEVICE_ERRORS):
                raise
            reason = f"it does not run in float64: {said}"
        else:
            return dtype
    raise UnsupportedError(reason)


def _compared(wide: PreparedCase, check: Check) -> Disagreement | None:
    mismatch = Gradcheck(
        _function(wide, check),
        partial(_leaves, wide, check),
        wide.upstream_for,
        eager=_function(wide.eager(), check),
        new_uniform=_numpy_uniform,
        describe=lambda error: classify(error)[1],
    ).mismatch(wide.case.irregular)
    if mismatch and _detaches_in_optimised_script(wide.eager()):
        raise UnsupportedError("it stops a gradient in TorchScript, where no value can be held")
    return Disagreement(**asdict(mismatch)) if mismatch else None


def _numpy_uniform() -> Uniform:
    """Baselines were recorded with these directions. Others could change a status at a kink."""
    generator = np.random.default_rng(0)
    return lambda shape: torch.from_numpy(generator.uniform(-1, 1, shape))


class _Detaches(OpMode):
    """An optimised script runs on detached inputs, so its own `detach` meets no gradient."""

    seen = False

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self.seen |= op_name(op) == "detach" and not args[0].requires_grad
        return op(*args, **kwargs)


def _detaches_in_optimised_script(wide: PreparedCase) -> bool:
    outputs = wide.at(wide.leaves(), detaches := _Detaches())
    return detaches.seen and has_node(_OPTIMISED_SCRIPT, outputs.values())
