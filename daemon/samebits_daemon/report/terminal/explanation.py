"""An explanation, for a terminal."""

import glob
import math
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from samebits.records import Explanation, FirstOp, Fix, Kind
from samebits_daemon.model.flags.values import spell_flags
from samebits_daemon.model.names import listed
from samebits_daemon.report.commands import command
from samebits_daemon.report.terminal.screen import Screen, to_text
from samebits_daemon.report.words import one_line, printable

_MOST_OPS = 20


def explanation_text(
    console: Console, explanation: Explanation, options: Sequence[str] = ()
) -> str:
    """`options`, such as --ray, are added to the command that it suggests."""
    screen, finding = Screen(console, everything=True), explanation.finding
    title = Text.assemble(
        (f"{finding.kind} {one_line(finding.id)}", "bold"),
        f" in sweep {one_line(explanation.sweep)}",
    )
    parts = [title, screen.paragraph(finding.message, lines=1, indent=2)]
    parts += [Text(), screen.paragraph(explanation.message, lines=1)]

    def section(heading: str, *body: RenderableType) -> None:
        parts.extend([Text(), Text(heading, "bold"), *body])

    if explanation.fixes:
        section("Fixes, best first", Padding.indent(_fixes(explanation.fixes), 2))
    if explanation.tried:
        section("No help", screen.paragraph("; ".join(explanation.tried), lines=1, indent=2))
    if explanation.first_op:
        section("First op", *_first_op(screen, explanation.first_op))
    if explanation.notes:
        bullet = Text("  - ")
        section("Notes", *(screen.paragraph(n, lines=1, label=bullet) for n in explanation.notes))
    text = to_text(console, Group(*parts))
    if explanation.reproduced and finding.kind is Kind.NOT_REENTRANT:
        match = glob.escape(finding.workload)
        measure = command("tolerances", explanation.sweep, "--match", match, *options)
        text += f"\nTo measure nondet_tol: {printable(measure)}\n"  # never wrapped, for copying
    return text


def _fixes(fixes: Sequence[Fix]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("flags", overflow="fold")
    for heading in ("time", "clean runs", "confidence"):
        table.add_column(heading, justify="right")
    for fix in fixes:
        slowdown = "" if fix.slowdown is None else f"{fix.slowdown:.2f}x"
        # Rounded down, so that it never claims more than was shown.
        sure = "" if fix.confidence is None else f"{math.floor(fix.confidence * 1000 + 1e-6) / 10}%"
        table.add_row(Text(one_line(spell_flags(fix.flags))), slowdown, f"{fix.runs:,}", sure)
    return table


def _first_op(screen: Screen, op: FirstOp) -> Iterator[RenderableType]:
    where = f"in the {'backward' if op.backward else 'forward'} pass, at position {op.position:,}"
    rows = {"op": f"{op.name}, {where}", "module": op.module, "source": op.source, "code": op.code}
    rows["region"] = listed(op.region, _MOST_OPS)
    for label, text in rows.items():
        if text:
            yield screen.paragraph(text, lines=1, label=Text(f"  {label}", "dim"), indent=10)
