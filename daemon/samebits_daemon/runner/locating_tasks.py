"""Answers the tasks of `messages.explain` that find an op by comparing values, and not digests."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from samebits.records import Check
from samebits_daemon.messages import explain as m
from samebits_daemon.model.checks import PAIRED
from samebits_daemon.model.flags.cures import CURES
from samebits_daemon.model.flags.table import INDUCTOR_OPTIONS
from samebits_daemon.model.names import count
from samebits_daemon.model.rounding import Rounding, RoundingLimits
from samebits_daemon.runner.case.prepared_case import NO_MODE, Mode, PreparedCase
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.checks.gradcheck import in_float64
from samebits_daemon.runner.checks.pairs import Sides
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.reference.float64 import reference
from samebits_daemon.runner.tracing.compiled_graphs import GraphRunner, RunGraph
from samebits_daemon.runner.tracing.counterparts import Counterparts
from samebits_daemon.runner.tracing.lone_op import OpCall, OpTaker, as_case
from samebits_daemon.runner.tracing.parting import Parting, Walk
from samebits_daemon.runner.tracing.regions import RegionSearch
from samebits_daemon.runner.tracing.value_recorder import Graph, Node, ValueRecorder, first_op_at
from samebits_daemon.runner.tracing.wrong_gradient import EdgeRecorder, wrong_node
from samebits_daemon.suites.workload import Call
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.checks.backward import backward_of, with_upstream
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.widening import float64_default, widen

_VANISHES = "the difference vanishes under tracing, which changes timing and memory"


def following(prepared: PreparedCase, follows: Callable[[Call], Call]) -> PreparedCase:
    workload = prepared.workload
    same_as, own_reference = (f and follows(f) for f in (workload.same_as, workload.reference))
    workload = replace(workload, same_as=same_as, reference=own_reference)
    return replace(prepared, function=follows(prepared.function), workload=workload)


def between_forms(task: m.TraceForms, prepared: PreparedCase, keep: SaveTensors) -> m.Located:
    recorder = ValueRecorder()
    pair = pair_named(following(prepared, recorder.follows), task.check, task.variant)
    sides = Sides(pair.plain, pair.form, ("the usual form", task.variant), blames_whole=True)
    sides = pair.sides(task.output) if pair.sides else sides
    by_call = bool(sides.places[1:])
    with _canonical(prepared):
        part = recorder.record(sides.part, Graph(data_only=bool(sides.places)), by_call=by_call)
        counterparts = Counterparts(part, sides.places)
        recorder.record(sides.whole, counterparts.whole)
    if not part.nodes:
        raise UnsupportedError("it computes no plain floating-point tensor that could be followed")
    walk = Walk(counterparts, task.output, sides.blames_whole)
    if not walk.results.error:
        raise UnsupportedError(_VANISHES)
    rounding = _rounding(prepared, task.check, task.limits)
    parting = walk.steepest(rounding) if task.symptom is m.Symptom.FAULT else walk.first()
    found = _located(parting, sides.names)
    if not parting or len(part.nodes) < m.MANY_OPS:
        return found
    match, calls = parting.match, []
    if parting.is_one_op:
        calls = [(sides.part, match.part), (sides.whole, match.whole)]
    elif task.symptom is m.Symptom.FAULT and parting.instead is not None:
        calls = [(sides.whole if parting.in_whole else sides.part, parting.node)]
    with _canonical(prepared):
        taken = [_taken(recorder, *each) for each in calls]
    lone = as_case(task.case, taken, keep, match.part.slot, counterparts.place(match.part.call))
    return m.Located(found.first_op, found.note, lone)


def _taken(recorder: ValueRecorder, function: Callable[[], Tensors], node: Node) -> OpCall | None:
    """Runs it again, since a graph keeps no inputs."""
    recorder.watch = taker = OpTaker(node.position, node.name)
    recorder.record(function, Graph(lambda _, tensor: tensor.new_empty(0)))
    return taker.call


def against_float64(task: m.TraceWidened, prepared: PreparedCase, keep: SaveTensors) -> m.Located:
    recorder = ValueRecorder()
    followed = following(prepared, recorder.follows)
    run = partial(followed.evaluate, task.check)
    with _canonical(prepared):
        ours = recorder.record(run, Graph())
    same_code = prepared.workload.reference is None
    counterparts = Counterparts(ours, synchronised=same_code)
    on_cpu = replace(followed, device=torch.device("cpu"), flags={})
    wide = partial(reference, on_cpu, task.check, perturbation=recorder)
    recorder.record(wide, counterparts.whole, enters=False)
    walk, rounding = Walk(counterparts, task.output), _rounding(prepared, task.check, task.limits)
    parting = walk.worst(rounding) if same_code else walk.steepest(rounding)
    if parting is None:
        raise UnsupportedError("no single op is beyond rounding on the inputs that it was given")
    parting = replace(parting, error_before=0.0) if same_code else parting
    found = _located(parting, (prepared.case.dtype, "float64" if same_code else "its reference"))
    if parting.in_whole or len(ours.nodes) < m.MANY_OPS:
        return found
    with _canonical(prepared):
        lone = as_case(task.case, [_taken(recorder, run, parting.node)], keep)
    return m.Located(found.first_op, found.note, lone)


def in_gradient(task: m.TraceGradient, prepared: PreparedCase) -> m.Located:
    recorder = EdgeRecorder()
    wide = following(prepared, recorder.follows).converted(widen)
    with float64_default(), in_float64(wide):
        function, point = wide.at, wide.leaves()
        if task.check is Check.GRADGRADCHECK:
            point = with_upstream(point, wide.upstream_for(wide.at(wide.leaves())))
            function = backward_of(wide.at)  # type: ignore[assignment]
        found = wrong_node(recorder, function, point, task.input, wide.upstream_for)
    if found is None:
        raise UnsupportedError("no single node of its graph can be blamed")
    return m.Located(*found)


def in_compiled(task: m.NarrowCompiled, prepared: PreparedCase) -> m.Located:
    """Dynamo's graphs are compared with the eager run first, and then Inductor's code with them."""
    deadline = time.monotonic() + task.seconds
    if prepared.case.random:
        raise UnsupportedError("compiled code draws other random numbers than eager code")

    def run(of: PreparedCase) -> Tensors:
        if task.check in PAIRED:
            pair = pair_named(of, task.check, task.variant)
            return pair.plain() | {f"{name} in its form": x for name, x in pair.form().items()}
        return of.evaluate(task.check)

    eager, recorder = prepared.eager(), ValueRecorder()
    recorded = recorder.record(partial(run, following(eager, recorder.follows)), Graph())
    counterparts = Counterparts(recorded)
    runner = GraphRunner(prepared.workload.captured.modules, counterparts.whole)
    torch.compiler.reset()
    traced = torch.compile(prepared.function, backend=runner.backend(), dynamic=False)
    counterparts.whole.results = run(replace(eager, function=traced))
    torch.compiler.reset()

    walk = Walk(counterparts, task.output, blames_whole=True)
    rounding = _rounding(prepared, task.check, task.limits)
    is_fault = task.symptom is m.Symptom.FAULT
    least = rounding.limit * rounding.eps * is_fault
    if task.symptom is not m.Symptom.VARIES and walk.results.error > least:
        parting = walk.steepest(rounding) if is_fault else walk.first()
        found = _located(parting, ("eager mode", "the traced graph"))
        note = f"The graph that Dynamo traces differs already, with no code generated. {found.note}"
        return m.Located(found.first_op, note)

    for graph in runner.runs:
        search = RegionSearch(graph, prepared.flags, task.symptom, rounding, deadline)
        if found_in_graph := _smallest_region(graph, search, task.symptom):
            return found_in_graph
        if not search.in_time():
            raise UnsupportedError("there was no time to compile all its graphs again")
    raise UnsupportedError("none of its graphs shows it when it is compiled alone")


def _smallest_region(graph: RunGraph, search: RegionSearch, symptom: m.Symptom) -> m.Located | None:
    if not (ops := search.smallest()):
        return None
    names = tuple(f"{op.target.namespace}.{op.target.overloadpacket.__name__}" for op in ops)  # type: ignore[union-attr]
    how = "differs from run to run" if symptom is m.Symptom.VARIES else "differs from eager mode"
    region = f"a region of {len(ops):,}" if ops[1:] else "this one"
    note = (
        f"Of its graph's {count(len(graph.ops), 'op')}, {region} {how} when it is compiled alone, "
        f"by a relative error of {search.error:.2g}."
    )
    note += "" if search.in_time() else " There was no time to narrow it further."
    cures = (cure.flags for cure in CURES if cure.flags.keys() <= INDUCTOR_OPTIONS.keys())
    idle = [
        name for flags in cures if search.in_time() and search.shows(ops, flags) for name in flags
    ]
    first_op = replace(first_op_at(names[0], *graph.ops[ops[0]]), region=names if ops[1:] else ())
    return m.Located(first_op, note, idle_flags=tuple(idle))


def _located(parting: Parting | None, names: tuple[str, str]) -> m.Located:
    if parting is None:
        raise UnsupportedError(
            "every op agreed, so the results differ in something made outside torch's ops"
        )
    return m.Located(parting.node.as_first_op(), parting.note(names))


def _canonical(prepared: PreparedCase) -> Mode:
    traits = prepared.case.traits
    return Canonical(prepared.case.dtype) if traits and traits.not_unique else NO_MODE


def _rounding(prepared: PreparedCase, check: Check, limits: RoundingLimits) -> Rounding:
    return limits.of(prepared.case.computes_in(check))
