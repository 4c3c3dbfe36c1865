"""Puts what traces show into words, and into a `FirstOp`."""

from dataclasses import dataclass

from samebits.records import FirstOp
from samebits_daemon.inquiry.explain.trace_analysis import Entry, first_difference, first_error
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.names import listed
from samebits_daemon.model.traces import Site, Step, Trace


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
    if (origin := first_difference(one, other)) is None:
        why = "every op agreed, so the results differ in something made outside torch's ops"
        return no_first_op(why, Cause.OUTSIDE_TORCH)
    step = origin.step
    op = f"{step.name}{_at(step.site)}"
    if origin.entry is Entry.GENERATOR:
        why = f"{op} drew from a generator in another state. Seed it inside the workload"
        return no_first_op(why, Cause.RANDOM_NUMBERS)
    if origin.entry is Entry.OUTSIDE:
        why = (
            f"{op} was given other values, and no op before it had made them. They came from "
            "Python, from another library, or from a tensor that outlives a run"
        )
        return no_first_op(why, Cause.OUTSIDE_TORCH)
    note = ""
    if origin.instead is not None:
        ours, theirs = sides[origin.side], sides[1 - origin.side]
        instead = listed(list(dict.fromkeys(origin.instead)), 4) or "nothing"
        note = f"The ops differ there: where {ours} ran {step.name}, {theirs} ran {instead}."
    return TraceResult(_first_op(step), note, Cause.KERNEL)


def vanished(trace: Trace) -> TraceResult:
    why = "the difference vanishes under tracing, which changes timing and memory"
    if trace.allocations:
        why += f". It also puts zeros in what `empty` returns{_at(trace.allocations[0])}"
    return no_first_op(why)


def audited(trace: Trace) -> TraceResult:
    if (found := first_error(trace)) is None:
        return no_first_op("no single op is beyond rounding on the inputs that it was given")
    step, error = found
    note = f"On its own inputs, {step.name} differs from float64 by up to {error:.2g}."
    return TraceResult(_first_op(step), note, Cause.KERNEL)


def _at(site: Site) -> str:
    return f" at {site.source}" if site.source else ""


def _first_op(step: Step) -> FirstOp:
    return FirstOp(name=step.name, position=step.position, **step.site._asdict())
