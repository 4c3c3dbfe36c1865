"""Puts what traces show into words, and into a `FirstOp`."""

from dataclasses import dataclass

from samebits.records import FirstOp
from samebits_daemon.alignment.first_difference import first_difference
from samebits_daemon.alignment.origins import Entry, side_and_op
from samebits_daemon.alignment.pairing import pair
from samebits_daemon.alignment.table import Table
from samebits_daemon.messages import Result
from samebits_daemon.messages.explain import MANY_OPS, Located
from samebits_daemon.model.cases import Case
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.names import listed
from samebits_daemon.model.traces import RESULTS, Site, Trace


@dataclass(frozen=True)
class TraceResult:
    first_op: FirstOp | None = None
    note: str = ""
    cause: Cause | None = None  # the cause to report, unless a flag shows a more exact one
    can_run_alone: bool = False  # whether to take the op out of its trace, to try flags on it
    lone: Case | None = None  # the op with its inputs
    idle_flags: tuple[str, ...] = ()  # Inductor's flags that do not help its region


def no_first_op(why: str, cause: Cause | None = None) -> TraceResult:
    return TraceResult(None, f"No first op: {why}.", cause)


def between(one: Trace, other: Trace, sides: tuple[str, str]) -> TraceResult:
    if one.result == other.result:
        return vanished(one)
    pairing = pair(Table([one.chunk]), Table([other.chunk]), [0])
    parting = first_difference(pairing, results_differ=True)
    origin = parting.through_python or parting.origin
    side, op = side_and_op(pairing, origin.row if origin else -1)
    table = pairing.tables[side]
    if origin is None or table.name(op) == RESULTS:
        why = "every op agreed, so the results differ in something made outside torch's ops"
        return no_first_op(why, Cause.OUTSIDE_TORCH)
    named = f"{table.name(op)}{_at(table.site(op))}"
    if origin.entry is Entry.GENERATOR:
        note = f"{named} drew from a generator in another state. Seed it inside the workload."
        return TraceResult(_first_op(table, op), note, Cause.RANDOM_NUMBERS)
    if origin.entry not in (Entry.OP, Entry.UNPAIRED):
        note = (
            f"{named} was given other values, and no op before it had made them. They came from "
            "Python, from another library, or from a tensor that outlives a run."
        )
        return TraceResult(_first_op(table, op), note, Cause.OUTSIDE_TORCH)
    note = ""
    if origin.entry is Entry.UNPAIRED:
        names = map(
            pairing.tables[1 - side].name, pairing.ops_in(pairing.gap(origin.row), 1 - side)
        )
        instead = listed(list(dict.fromkeys(names)), 4) or "nothing"
        ours, theirs = sides[side], sides[1 - side]
        note = f"The ops differ there: where {ours} ran {table.name(op)}, {theirs} ran {instead}."
    can_run_alone = origin.entry is Entry.OP and len(table.ops) >= MANY_OPS
    return TraceResult(_first_op(table, op), note, Cause.KERNEL, can_run_alone)


def vanished(trace: Trace) -> TraceResult:
    why = "the difference vanishes under tracing, which changes timing and memory"
    if trace.allocations:
        why += f". It also puts zeros in what `empty` returns{_at(trace.allocations[0])}"
    return no_first_op(why)


def audited(trace: Trace) -> TraceResult:
    """Names the first op whose error is beyond rounding and that the result depends on."""
    table, errors = Table([trace.chunk]), dict(trace.errors)
    output = min(errors.keys() & table.ancestors(len(table.ops) - 1), default=None)
    if output is None:
        return no_first_op("no single op is beyond rounding on the inputs that it was given")
    op = table.op_of(output)
    note = (
        f"On its own inputs, {table.name(op)} differs from float64 by up to {errors[output]:.2g}."
    )
    return TraceResult(_first_op(table, op), note, Cause.KERNEL, len(table.ops) >= MANY_OPS)


def located(result: Result, cause: Cause | None = None) -> TraceResult:
    if not isinstance(found := result.answer, Located):
        return no_first_op(result.reason)
    return TraceResult(found.first_op, found.note, cause, False, found.lone, found.idle_flags)


def _at(site: Site) -> str:
    return f" at {site.source}" if site.source else ""


def _first_op(table: Table, op: int) -> FirstOp:
    site, position = table.site(op), int(table.ops["position"][op])
    return FirstOp(
        name=table.name(op),
        backward=site.backward,
        position=position,
        module=site.module,
        source=site.source,
        code=site.code,
    )
