"""The `gradcheck` check: reentrancy in the case's own dtype, then correctness in float64."""

from dataclasses import replace
from typing import Any

import torch

from samebits.records import Status
from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Disagreement, Runs
from samebits_daemon.runner.checks.derivatives import compare_derivatives
from samebits_daemon.runner.checks.repeats import Keep
from samebits_daemon.runner.failures import DEVICE_ERRORS, PartialError, UnsupportedError, classify
from samebits_daemon.runner.ops import Args, Kwargs, Op, OpMode, op_name, tensors_in
from samebits_daemon.runner.outputs import Tensors, dtype_name, inexact, to_result
from samebits_daemon.runner.reference import WIDE, Widened, float64_default, widen
from samebits_daemon.runner.subject import NO_MODE, Mode, Subject, gradients
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.tensors.shelf import digest_of


def observe(subject: Subject, task: Observe, _keep: Keep) -> Runs:
    runs = _reentrancy(subject, max(2, task.repeats))
    if not task.first:
        return runs
    try:
        return replace(runs, disagreement=_correctness(subject))
    except UnsupportedError as error:
        raise PartialError(str(error), runs) from error


def _reentrancy(subject: Subject, passes: int) -> Runs:
    """Backward passes of one graph. float64 would hide a race: its sums are often exact."""
    sample, leaves = subject.inputs.fresh(subject.device)
    outputs = subject.call(sample)
    digests: list[str] = []
    recent: list[bytes] = []  # the first result, and the last that differed
    widest = 0.0
    for _ in range(passes):
        parts = to_result(gradients(outputs, leaves, subject.upstream_for(outputs), retain=True))
        if (digest := digest_of(parts)) not in digests:
            digests.append(digest)
            blob = b"".join(parts)
            for earlier in recent:
                differences = distance(unpack_result(blob), unpack_result(earlier))
                widest = max(widest, *(each.max_abs for each in differences))
            recent[1:] = [blob]
    return Runs(
        count=passes,
        digests=tuple(digests),
        differed_in_process=len(digests) > 1,
        nondet_tol=widest,
    )


class _StaysWide(OpMode):
    """Stops at an op that takes a differentiable value below float64."""

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        narrow = [t.dtype for t in tensors_in(result) if inexact(t) and t.dtype not in WIDE]
        sources = tensors_in((args, kwargs))
        copies_shape = op_name(op).endswith("_like") or op_name(op).startswith("new_")
        if narrow and not copies_shape and any(source.requires_grad for source in sources):
            raise UnsupportedError(
                f"it drops to {dtype_name(narrow[0])} inside, and differences need float64"
            )
        return result


def _correctness(subject: Subject) -> Disagreement | None:
    if "float64" not in subject.features:
        raise UnsupportedError("this device has no float64")

    def function(leaves: Tensors, mode: Mode = NO_MODE) -> Tensors:
        return subject.call(subject.inputs.fresh(subject.device, widen, leaves)[0], mode)

    def leaves() -> Tensors:
        return subject.inputs.fresh(subject.device, widen)[1]

    if any(leaf.layout is not torch.strided for leaf in leaves().values()):
        raise UnsupportedError("a sparse input cannot be perturbed")
    # A workload that captures float32 weights runs in float64 only when each op is widened.
    for mode in (NO_MODE, Widened("float64")):
        with float64_default(), mode:
            try:
                function(leaves(), _StaysWide())
            except RuntimeError as error:
                status, reason = classify(error)
                if status is Status.REFUSED or isinstance(error, DEVICE_ERRORS):
                    raise
                continue
            return compare_derivatives(function, leaves(), subject.upstream_for)
    raise UnsupportedError(f"it does not run in float64: {reason}")
