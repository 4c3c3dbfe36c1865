"""Makes a workload of each op in a capture, and refuses any that is not a tensor op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from samebits.errors import InvalidRequestError
from samebits.records import Status
from samebits_daemon.model.captures import CapturedOp, parse_index
from samebits_daemon.model.cases import CapturedCall, Suite, WorkloadInfo
from samebits_daemon.suites.capture.long_sums import longest_sum, without_long_sum
from samebits_daemon.suites.capture.samples import sample_of, texts_in
from samebits_daemon.suites.workload import Call, CallParts, Sample, Workload
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.failures import classify
from samebits_daemon.torch_core.ops import Op, op_name, tensors_in
from samebits_daemon.torch_core.replay import replayed
from samebits_daemon.tracer.op_libraries import import_library
from samebits_daemon.tracer.replayable import is_custom, refusal, takes_text
from samebits_daemon.tracer.schemas import schema_of

# Besides `Schema.opaque`, the places of outputs that are for the backward op, and that a kernel
# may pad, fill only in part, or leave empty.
_UNSPECIFIED = {
    "embedding_bag": (1, 2, 3),
    "_embedding_bag": (1, 2, 3),
    "_embedding_bag_forward_only": (1, 2, 3),
    "_native_batch_norm_legit_no_training": (1, 2),
    "log_sigmoid_forward": (1,),
    "_ctc_loss": (1,),
    "_scaled_dot_product_efficient_attention": (1,),
    "_efficient_attention_forward": (1,),
}


def captured_workloads(suite: Suite, tensors: BlobStore) -> list[Workload]:
    return [_workload(each, tensors) for each in parse_index(suite.source).ops]


def _workload(entry: CapturedOp, tensors: BlobStore) -> Workload:
    try:
        op, lacking = _resolved(entry), ""
    except UnsupportedError as error:
        op, lacking = None, str(error)

    def function() -> Callable[..., Any]:
        if op is None:
            raise UnsupportedError(lacking)
        unspecified = _unspecified(op, entry)
        is_plain = not (entry.on_host or unspecified)
        return op if is_plain else partial(replayed, op, entry.on_host, unspecified)

    dtypes = (entry.dtype,)
    about = CapturedCall(
        source=entry.source,
        draws=entry.draws,
        terms=longest_sum(entry),
        without_terms=without_long_sum(entry),
    )
    return Workload(
        info=WorkloadInfo(name=entry.name, dtypes=dtypes, only=dtypes, captured=about),
        samples=lambda _: [sample_of(entry, tensors)],
        typed=True,
        function=lambda *_: _call(function(), entry),
        call_parts=lambda *_: CallParts(function=function()),
    )


def _call(function: Callable[..., Any], entry: CapturedOp) -> Call:
    def call(sample: Sample) -> Any:
        try:
            return function(*sample.args, **sample.kwargs)
        except RuntimeError as error:
            # Kernels differ in what they take. A CPU's softmax cannot widen its result, for one.
            first = next(tensors_in((sample.args, sample.kwargs)), None)
            here = (torch.get_default_device() if first is None else first.device).type
            if here == entry.device or isinstance(error, DEVICE_ERRORS):
                raise
            if classify(error)[0] is not Status.ERROR:
                raise
            why = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"it was captured on {entry.device}: {why}") from error

    return call


def _unspecified(op: Op, entry: CapturedOp) -> tuple[int, ...]:
    name = op_name(op)
    if name in ("native_batch_norm", "cudnn_batch_norm") and entry.args[5:6] == (False,):
        name = "_native_batch_norm_legit_no_training"
    return *schema_of(op).opaque, *_UNSPECIFIED.get(name, ())


def library_for(suite: Suite, workload: str) -> str:
    """The module that a reproducer must import for this workload's op. Empty for torch's own."""
    entry = next(each for each in parse_index(suite.source).ops if each.name == workload)
    return entry.library if is_custom(entry.op.partition(".")[0]) else ""


def _resolved(entry: CapturedOp) -> Op:
    """Raises UnsupportedError if this node lacks the op."""
    namespace, name, overload = entry.op.split(".")

    def refused(why: str) -> InvalidRequestError:
        return InvalidRequestError(
            f"it names {entry.op}, which {why}. A capture may hold only tensor ops, so it was not "
            "written by `samebits capture`"
        )

    if is_custom(namespace):
        import_library(entry.library, namespace, name)
    elif namespace != "aten":
        raise refused("is internal to torch")
    # Only what torch has registered is looked up, and never any other attribute.
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
    if not any((each.overload_name or "default") == overload for each in schemas):
        owner = entry.library or f"torch {torch.__version__}"
        raise UnsupportedError(f"{owner} has no {entry.op} here")
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    if why := refusal(op):
        raise refused(why)
    if not all(takes_text(op, text) for text in texts_in(entry)):
        raise refused("is given text that is not a plain word")
    return op
