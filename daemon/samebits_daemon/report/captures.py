"""Says what `samebits capture` saved, and what it left out."""

from collections import Counter, defaultdict
from pathlib import Path

from samebits_daemon.model.captures import INDEX, LeftOut
from samebits_daemon.model.flags.values import spell_flags
from samebits_daemon.model.names import amount, count, listed
from samebits_daemon.recordings.capture import Captured
from samebits_daemon.report.commands import command
from samebits_daemon.report.json import document
from samebits_daemon.sweep.planning.sources import BUILT_IN

_PHASES = ("backward", "optimiser")


def capture_text(done: Captured, folder: str, step: int) -> str:
    assert done.index is not None
    ops, rank = done.index.ops, "" if done.rank is None else f" on rank {done.rank}"
    what = f"step {step}" if done.took_the_step or done.problem else "a run with no optimiser step"
    phases = Counter(
        next((p for p in _PHASES if op.name.endswith(f":{p}")), "forward") for op in ops
    )
    lines = [
        f"Captured {what}{rank} in {folder}: {count(len(ops), 'distinct op')} from "
        f"{count(sum(op.calls for op in ops), 'call')}, {_size(done.size)}.",
        "  ops    " + ", ".join(f"{number:,} {phase}" for phase, number in phases.items()),
        *(f"  flags  {spell_flags(each) or 'the defaults'}" for each in done.index.flags),
    ]
    if {*phases} == {"optimiser"}:
        lines.append("Each call of an optimiser is a step. For the model's ops, try the next one.")
    for op in {
        op.op.rpartition(".")[0]: op for op in ops if not op.op.startswith("aten.")
    }.values():
        needs = f"only where {op.library} is installed"
        nowhere = "nowhere: move its definition from the script to a module"
        lines.append(f"{op.op.rpartition('.')[0]} is replayed {needs if op.library else nowhere}.")
    by_reason: dict[str, list[LeftOut]] = defaultdict(list)
    for each in done.index.left_out:
        by_reason[each.reason].append(each)
    if by_reason:
        lines.append(f"Left out, as listed in {Path(folder, INDEX)}:")
    for reason, group in by_reason.items():
        group.sort(key=lambda each: -each.bytes)
        names = [each.name + f" ({_size(each.bytes)})" * bool(each.bytes) for each in group]
        lines.append(f"  {listed(names)}: {'each ' * bool(names[1:])}{reason}")
    path = f"./{folder}" if folder in BUILT_IN or folder.startswith("-") else folder
    return "\n".join([*lines, f"Replay it with: {command('run', path)}", ""])


def _size(size: int) -> str:
    return amount(size) if size >= 2**20 else f"{-(-size // 1024)} KiB"


def capture_document(done: Captured, folder: str, step: int) -> str:
    index = done.index
    return document(
        capture=folder if index else None,
        step=step,
        rank=done.rank,
        status=done.status,
        bytes=done.size,
        flags=index.flags if index else (),
        workloads=[
            {
                "name": op.name,
                "op": op.op,
                "dtype": op.dtype,
                "source": op.source,
                "calls": op.calls,
            }
            for op in (index.ops if index else ())
        ],
        left_out=[
            {"name": each.name, "reason": each.reason, "bytes": each.bytes}
            for each in (index.left_out if index else ())
        ],
        problem=done.problem,
    )
