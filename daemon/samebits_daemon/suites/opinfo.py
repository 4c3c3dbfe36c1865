"""Every op in torch's own test database, on its own samples."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db

from samebits.records import Check
from samebits_daemon.model.cases import Case, WorkloadInfo
from samebits_daemon.model.dtypes import CONVERTIBLE, OTHERS
from samebits_daemon.suites.workload import Call, CallParts, Sample, Workload
from samebits_daemon.torch_core import values
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.seeding import seed_everything

OpInfo = Any
SampleInput = Any

_SEED = 1234  # as in torch's own tests, before each sample
_DEVICE_TYPES = ("cpu", "cuda", "xpu")
# Marks an argument that is code, such as a distance function. Code cannot be frozen, so the runner
# takes it from the sample that its own torch makes.
_LIVE = "<taken from OpInfo>"
# OpInfo's dtypes for a GPU follow the card that is present, and a CPU does the freezing.
_ON_ANY_CARD = ("float32", "float16", "bfloat16")
_OPS = {op.full_name: op for op in op_db}


def workloads() -> list[Workload]:
    return [_workload(op) for op in op_db]


def _workload(op: OpInfo) -> Workload:
    supported = {dtype for kind in _DEVICE_TYPES for dtype in op.supported_dtypes(kind)}
    dtypes = tuple(name for name in CONVERTIBLE + OTHERS if getattr(torch, name) in supported)
    return Workload(
        info=WorkloadInfo(
            name=op.full_name, dtypes=dtypes or _ON_ANY_CARD, only=dtypes or _ON_ANY_CARD
        ),
        samples=partial(_samples, op),
        typed=True,
        function=partial(_function, op),
        call_parts=partial(_call_parts, op),
        lacks=partial(_lacks, op.full_name),
    )


def _lacks(name: str, case: Case, check: Check, device: torch.device) -> str:
    differentiable = bool(case.traits and case.traits.differentiable)
    return _unlisted(name, case.dtype, check, device, differentiable)


@lru_cache(maxsize=64)  # an op's samples come one after another
def _unlisted(
    name: str, dtype_name: str, check: Check, device: torch.device, differentiable: bool
) -> str:
    op, dtype = _OPS[name], getattr(torch, dtype_name)
    kind = device.type if device.type in _DEVICE_TYPES else "cpu"
    on_rocm = kind == "cuda" and torch.version.hip  # OpInfo itself goes by a test variable
    if dtype not in (op.dtypesIfROCM if on_rocm else op.supported_dtypes(kind)):
        return f"OpInfo lists no {dtype_name} for this op on {kind}"
    differentiates = check is not Check.FORWARD and differentiable
    backward = op.backward_dtypesIfROCM if on_rocm else op.supported_backward_dtypes(kind)
    if differentiates and dtype not in backward:
        return f"OpInfo lists no {dtype_name} backward for this op on {kind}"
    if check is Check.GRADGRADCHECK and not op.supports_gradgrad:
        return "OpInfo lists no double backward for this op"
    return ""


def _made(op: OpInfo, dtype_name: str) -> list[SampleInput]:
    dtype = getattr(torch, dtype_name)
    differentiable = any(dtype in op.supported_backward_dtypes(kind) for kind in _DEVICE_TYPES)
    made: list[SampleInput] = []
    try:
        with warnings.catch_warnings(action="ignore"):
            seed_everything(_SEED)
            # `op.sample_inputs` does the same, but also searches the stack, which doubles the time.
            for sample in op.sample_inputs_func(op, "cpu", dtype, differentiable):
                made.append(sample)
                seed_everything(_SEED)
        return made
    except Exception as error:
        if dtype in op.supported_dtypes("cpu"):
            raise
        raise UnsupportedError(f"a CPU cannot make this op's {dtype_name} samples") from error


def _samples(op: OpInfo, dtype: str) -> Iterator[Sample]:
    for made in _made(op, dtype):
        args = tuple(map(_frozen, (made.input, *made.args)))
        yield Sample(args, {name: _frozen(value) for name, value in made.kwargs.items()})


def _frozen(value: Any) -> Any:
    if isinstance(value, str) and value == "cpu":
        # This is replaced by the device under test, and a string would not be.
        return torch.device("cpu")
    try:
        values.encode(value, "", lambda *_: 0)
    except TypeError:
        return _LIVE
    return value


def _is_live(value: Any) -> bool:
    return isinstance(value, str) and value == _LIVE


@lru_cache(maxsize=2)
def _live_samples(name: str, dtype: str) -> list[SampleInput]:
    return _made(_OPS[name], dtype)


def _live(op: OpInfo, case: Case) -> SampleInput:
    samples = _live_samples(op.full_name, case.dtype)
    if case.sample >= len(samples):
        raise UnsupportedError(f"this torch's OpInfo has no sample {case.sample} of this op")
    return samples[case.sample]


def _completed(op: OpInfo, case: Case, sample: Sample) -> Sample:
    args, kwargs = sample.args, sample.kwargs
    if _LIVE not in [value for value in (*args, *kwargs.values()) if type(value) is str]:
        return sample
    made = _live(op, case)
    own = zip(args, (made.input, *made.args), strict=True)
    args = tuple(theirs if _is_live(ours) else ours for ours, theirs in own)
    return Sample(args, {key: made.kwargs[key] if _is_live(v) else v for key, v in kwargs.items()})


def tensor_split(x: Tensor, at: Any, *args: Any, **kwargs: Any) -> Any:
    """torch wants the indices on the CPU, whichever device holds `x`."""
    return torch.tensor_split(x, at.cpu() if isinstance(at, Tensor) else at, *args, **kwargs)


def _call_parts(op: OpInfo, case: Case, check: Check) -> CallParts:
    function = tensor_split if op.op is torch.tensor_split else op.op
    plain = CallParts(function=function, completed=partial(_completed, op, case))
    if check is Check.FORWARD or not case.upstream:
        return plain
    # For gradients, OpInfo wraps the ops that read half of a matrix or leave masked values
    # undefined, and takes only the well-defined part of outputs such as eigenvectors.
    afterwards = _live(op, case).output_process_fn_grad
    return replace(plain, wrapper=op.gradcheck_wrapper, afterwards=afterwards)


def _function(op: OpInfo, case: Case, check: Check) -> Call:
    call_parts = _call_parts(op, case, check)
    function, wrapper, afterwards = call_parts.function, call_parts.wrapper, call_parts.afterwards

    def call(sample: Sample) -> Any:
        sample = _completed(op, case, sample)
        if wrapper is None or afterwards is None:
            return function(*sample.args, **sample.kwargs)
        return afterwards(wrapper(function, *sample.args, **sample.kwargs))

    return call
