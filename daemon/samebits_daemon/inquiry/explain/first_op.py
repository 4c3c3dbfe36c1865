"""Puts what traces show into words, and into a `FirstOp`."""

from dataclasses import dataclass

from samebits.records import FirstOp
from samebits_daemon.alignment.first_difference import first_difference
from samebits_daemon.alignment.origins import Entry, side_and_op
from samebits_daemon.alignment.pairing import pair
from samebits_daemon.alignment.table import Table
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.names import listed
from samebits_daemon.model.traces import RESULTS, Site, Trace


@dataclass(frozen=True)
class TraceResult:
    first_op: FirstOp | None = None
    note: str = ""
    cause: Cause | None = None  # the cause to report, unless a flag shows a more exact one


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
        why = f"{named} drew from a generator in another state. Seed it inside the workload"
        return no_first_op(why, Cause.RANDOM_NUMBERS)
    if origin.entry not in (Entry.OP, Entry.UNPAIRED):
        why = (
            f"{named} was given other values, and no op before it had made them. They came from "
            "Python, from another library, or from a tensor that outlives a run"
        )
        return no_first_op(why, Cause.OUTSIDE_TORCH)
    note = ""
    if origin.entry is Entry.UNPAIRED:
        names = map(
            pairing.tables[1 - side].name, pairing.ops_in(pairing.gap(origin.row), 1 - side)
        )
        instead = listed(list(dict.fromkeys(names)), 4) or "nothing"
        ours, theirs = sides[side], sides[1 - side]
        note = f"The ops differ there: where {ours} ran {table.name(op)}, {theirs} ran {instead}."
    return TraceResult(_first_op(table, op), note, Cause.KERNEL)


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
    return TraceResult(_first_op(table, op), note, Cause.KERNEL)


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
