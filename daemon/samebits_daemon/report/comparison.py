"""Puts a comparison of two recordings into words, for the terminal and the page alike."""

from collections.abc import Iterator
from itertools import zip_longest

from samebits_daemon.model.comparisons import Comparison, Divergence, Jump, ScriptFix, ScriptOp
from samebits_daemon.model.flags.cures import Cause

Rows = list[tuple[str, str]]  # labels and texts
# With these causes nobody expects equal bits, and the question is how large the difference is.
_ROUNDING = {Cause.HARDWARE, Cause.TORCH_VERSION, Cause.THREAD_COUNT, Cause.KERNEL_CHOICE}
_ROUNDING |= {Cause.INSTRUCTION_SET, Cause.LAYOUT, Cause.COLLECTIVE_ORDER, Cause.ENVIRONMENT}


def sections(comparison: Comparison) -> Iterator[tuple[str, Rows]]:
    """Each has a title. The first title is the verdict."""
    if not comparison.divergences:
        yield comparison.message, []
    pairs = zip_longest(comparison.divergences, comparison.fixes)
    for number, (divergence, fix) in enumerate(pairs):
        start = "With that cured, they part" if number else "Runs part"
        where = _when(divergence.step, divergence.rank, divergence.first_op, comparison.ranks)
        rows = _rows(divergence, fix)
        if comparison.tried and fix is None:
            rows.append(("no help", "; ".join(comparison.tried)))
        yield f"{start} {where}.", rows
    if comparison.divergences:
        yield from _jump(comparison.jump, comparison.divergences[0], comparison)
    if comparison.cured:
        yield from _what_to_add(comparison.fixes)
    if comparison.differing_settings:
        settings = comparison.differing_settings.items()
        yield "Settings that differ", [("", f"{name}: {a} and {b}") for name, (a, b) in settings]


def _when(step: int, rank: int, op: ScriptOp | None, ranks: int) -> str:
    text = f"at step {step:,}" + f" on rank {rank}" * (ranks > 1)
    if op is None:
        return text
    if op.phase:
        return f"{text}, in the optimiser" if op.phase == "optimiser" else f"{text}, in set-up code"
    if op.backward or op.module:
        return f"{text}, in the {'backward' if op.backward else 'forward'} pass"
    return text


def _op_rows(op: ScriptOp) -> Rows:
    rows = [("op", f"{op.name} in {op.module}" if op.module else op.name)]
    return rows + [
        (label, text) for label, text in (("source", op.source), ("code", op.code)) if text
    ]


def _rows(divergence: Divergence, fix: ScriptFix | None) -> Rows:
    rows = _op_rows(divergence.first_op) if divergence.first_op else []
    rows.append(("cause", divergence.message))
    if divergence.suspects:
        rows.append(("maybe", "; or ".join(divergence.suspects)))
    if (size := divergence.relative_difference) is not None:
        rows.append(("size", f"its outputs differ by about {_share(size)} of their norm"))
    if fix:
        until = "" if fix.until_step is None else f" up to step {fix.until_step:,}"
        rows.append(("cure", f"{'; '.join(_changes(fix))}, confirmed in {fix.runs} runs{until}"))
    elif divergence.advice:
        rows.append(("next", divergence.advice))
    return rows + [("note", note) for note in divergence.notes]


def _share(size: float) -> str:
    return f"{size:.0%}" if size >= 0.01 else f"{size:.0e}"


def _changes(fix: ScriptFix) -> list[str]:
    variables = [f"{name}={value}" for name, value in fix.environment.items()]
    return [*fix.lines, *variables, *filter(None, [fix.instruction])]


def _jump(
    jump: Jump | None, first: Divergence, comparison: Comparison
) -> Iterator[tuple[str, Rows]]:
    if jump is None:
        if first.cause in _ROUNDING and any(size for _, _, size, _ in comparison.curves.ops):
            yield "No op makes the difference jump beyond rounding.", []
    elif jump.op == first.first_op:
        yield "That difference is beyond rounding.", []
    else:
        before = f"its inputs by {_share(jump.of_inputs)}" if jump.of_inputs else "its inputs agree"
        size = f"its outputs differ by about {_share(jump.relative_difference)}, and {before}"
        where = _when(jump.op.step, jump.op.rank, jump.op, comparison.ranks)
        yield f"The difference jumps beyond rounding {where}.", [*_op_rows(jump.op), ("size", size)]


def _what_to_add(fixes: tuple[ScriptFix, ...]) -> Iterator[tuple[str, Rows]]:
    rows = [("add", line) for fix in fixes for line in fix.lines]
    rows += [("export", f"{n}={value}") for fix in fixes for n, value in fix.environment.items()]
    rows += [("edit", fix.instruction) for fix in fixes if fix.instruction]
    where = " Add the lines after the script's imports, in place of any that undo them."
    yield (
        "With these changes the runs are identical." + where * any(fix.lines for fix in fixes),
        rows,
    )
