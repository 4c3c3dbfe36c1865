"""Answers the tasks of `messages.explain`: counts results, times calls, and traces."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from os.path import commonprefix
from typing import Any

import torch

from samebits.records import Check, Status
from samebits_daemon.messages import explain as m
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.checks import CHECKS, Sort
from samebits_daemon.model.forms import WITHOUT_GRADIENTS
from samebits_daemon.model.traces import Trace
from samebits_daemon.runner import locating_tasks
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks import gradcheck
from samebits_daemon.runner.checks.by_name import pair_named, pairs_of
from samebits_daemon.runner.checks.pairs import CANNOT, FormPair
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.tracing.lone_op import OpTaker, as_case, try_op
from samebits_daemon.runner.tracing.op_accuracy import OpAccuracy
from samebits_daemon.runner.tracing.workload_tracer import WorkloadTracer
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.autograd import gradients
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.checks.backward import backward_again
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.failures import classify
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, Stack, op_name, tensors_in
from samebits_daemon.torch_core.outputs import Tensors, dtype_name
from samebits_daemon.torch_core.packing import to_result

_TIMED_SECONDS, _TIMED_LEAST, _TIMED_MOST = 0.3, 3, 200
_DIFFERING_TRACES = 5  # a rare race may come before a common one


def answer(task: m.Task, prepared: PreparedCase, keep: SaveTensors) -> m.Answer:
    match task:
        case m.CountResults():
            with _repeatable(prepared, task.check, task.variant) as run:
                return m.Counted(dict(_count(run, task)))
        case m.TimeCall():
            return m.Timed(_least_seconds(prepared, task.check))
        case m.TraceRuns():
            with tracing(prepared, task, WorkloadTracer()) as trace:
                return m.Traced(_soonest_apart(trace, task))
        case m.TraceErrors():
            tracer = WorkloadTracer(OpAccuracy(task.limits))
            once = m.TraceRuns(task.case, task.check, canonical=True)
            with tracing(prepared, once, tracer) as trace:
                return m.Traced((trace(),))
        case m.TraceForms():
            return locating_tasks.between_forms(task, prepared, keep)
        case m.TraceWidened():
            return locating_tasks.against_float64(task, prepared, keep)
        case m.TraceGradient():
            return locating_tasks.in_gradient(task, prepared)
        case m.NarrowCompiled():
            return locating_tasks.in_compiled(task, prepared)
        case m.TakeOp():
            taker = OpTaker(task.op.position, task.op.name)
            once = m.TraceRuns(
                task.case, task.check, variant=task.variant, canonical=task.canonical
            )
            with tracing(prepared, once, WorkloadTracer(watch=taker)) as trace:
                trace()
            return m.Located(task.op, lone=as_case(task.case, [taker.call], keep))
        case m.TryOp():
            return try_op(prepared, task)
    names = _Names()
    prepared.evaluate(task.check if _differentiates(prepared, task.check) else Check.FORWARD, names)
    return m.TracedNames(frozenset(names.ops), frozenset(names.dtypes))


def _differentiates(prepared: PreparedCase, check: Check) -> bool:
    traits = prepared.case.traits or Traits(differentiable=True, variants=("unknown",))
    only_outputs = check is Check.VARIANTS and {*traits.variants} <= {*WITHOUT_GRADIENTS}
    return traits.differentiable and check is not Check.FORWARD and not only_outputs


@contextmanager
def _repeatable(
    prepared: PreparedCase, check: Check, variant: str
) -> Iterator[Callable[[], Tensors]]:
    """Yields the function that this check calls again and again."""
    match CHECKS[check].sort:
        case Sort.REPEATS:
            yield partial(prepared.evaluate, check)
        case Sort.GRADCHECK:
            with gradcheck.reusable_graph(prepared, check) as (outputs, leaves):
                yield lambda: backward_again(outputs, leaves, prepared.upstream_for(outputs))
        case Sort.PAIRS if variant:
            yield pair_named(prepared, check, variant).form
        case Sort.PAIRS:
            yield partial(_every_form, list(pairs_of(prepared, check)))


def _every_form(pairs: Sequence[FormPair]) -> Tensors:
    found: Tensors = {}
    for pair in pairs:
        try:
            found |= {f"{pair.name}: {name}": tensor for name, tensor in pair.form().items()}
        except CANNOT as error:
            if classify(error)[0] is Status.REFUSED or isinstance(error, DEVICE_ERRORS):
                raise
    if not found:
        raise UnsupportedError("no form can run")
    return found


def _count(run: Callable[[], Tensors], task: m.CountResults) -> Counter[str]:
    counts = Counter([digest_of(to_result(run()))])
    deadline = time.monotonic() + task.seconds  # the first run may have compiled it
    for done in range(1, task.most):
        if done - max(counts.values()) >= task.enough:
            break
        if done >= task.least and time.monotonic() > deadline:
            break
        counts[digest_of(to_result(run()))] += 1
    return counts


def _least_seconds(prepared: PreparedCase, check: Check) -> float:
    """The shortest of many timings. Other work on the machine can only add time."""
    synchronise = torch.get_device_module(prepared.device).synchronize

    def timed(call: Callable[[], Tensors]) -> tuple[float, Tensors]:
        synchronise()
        began = time.perf_counter()
        returned = call()
        synchronise()
        return time.perf_counter() - began, returned

    def once() -> float:
        sample, leaves = prepared.inputs.fresh(prepared.device)
        seconds, outputs = timed(partial(prepared.call, sample))
        if _differentiates(prepared, check) and any(
            each.requires_grad for each in outputs.values()
        ):
            seconds += timed(partial(gradients, outputs, leaves, prepared.upstream_for(outputs)))[0]
        return seconds

    once()
    times: list[float] = []
    deadline = time.monotonic() + _TIMED_SECONDS
    while len(times) < _TIMED_LEAST or (len(times) < _TIMED_MOST and time.monotonic() < deadline):
        times.append(once())
    return min(times)


@contextmanager
def tracing(
    prepared: PreparedCase, task: m.TraceRuns, tracer: WorkloadTracer
) -> Iterator[Callable[[], Trace]]:
    """Gives a function that traces one run."""
    if prepared.flags.get("compile"):
        raise UnsupportedError("compiled code has no ops to follow")
    prepared = locating_tasks.following(prepared, tracer.follows)
    traits = prepared.case.traits
    canonical = task.canonical and traits and traits.not_unique
    mode = Stack([Canonical(prepared.case.dtype), tracer] if canonical else [tracer])

    def trace() -> Trace:
        with mode:
            results = run()
        return tracer.take(results.values())

    with ExitStack() as stack:
        with mode:  # a graph that is made here is run later, and its nodes need their sites
            run = stack.enter_context(_repeatable(prepared, task.check, task.variant))
        tracer.restart()
        yield trace


def _soonest_apart(trace_one: Callable[[], Trace], task: m.TraceRuns) -> tuple[Trace, ...]:
    deadline = time.monotonic() + task.seconds
    first = trace_one()
    differing: list[Trace] = []
    for done in range(1, task.most):
        if len(differing) >= _DIFFERING_TRACES or (done > 2 and time.monotonic() > deadline):
            break
        if (trace := trace_one()).result != first.result:
            differing.append(trace)

    def in_common(trace: Trace) -> int:
        return len(commonprefix([first.chunk.outputs, trace.chunk.outputs]))  # noqa: RUF071

    return (first, min(differing, key=in_common)) if differing else (first,)


class _Names(OpMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: set[str] = set()
        self.dtypes: set[str] = set()

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self.ops.add(op_name(op))
        self.dtypes.update(dtype_name(each.dtype) for each in tensors_in(args))
        return op(*args, **kwargs)
