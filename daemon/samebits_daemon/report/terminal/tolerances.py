"""The table of `samebits tolerances`."""

from collections.abc import Sequence

from rich.console import Console, Group
from rich.text import Text

from samebits.records import Tolerance, Tolerances
from samebits_daemon.model.names import count
from samebits_daemon.report.commands import command
from samebits_daemon.report.terminal.listings import cells, columns
from samebits_daemon.report.terminal.screen import Screen, to_text
from samebits_daemon.report.terminal.sections import MARGIN, grouped
from samebits_daemon.report.words import one_line, printable, some_of

_HEADER = ("workload", "dtype", "check", "config", "atol", "rtol", "nondet_tol", "fit", "fresh")


def tolerances_text(console: Console, found: Tolerances, options: Sequence[str] = ()) -> str:
    """`options`, such as --ray, are added to the commands that it suggests."""
    screen = Screen(console, everything=True)
    advised = [each for each in found.tolerances if not each.refusal]
    refused = [each for each in found.tolerances if each.refusal]
    parts = []
    for kind in grouped(advised, lambda one: (one.model, one.torch, one.devices)):
        first = kind[0]
        title = f"{first.model}, torch {first.torch}, on {' and '.join(first.devices)}"
        shared = len({(each.suite, each.workload) for each in kind}) > len(
            {each.workload for each in kind}
        )
        table = columns(console, _HEADER, [_row(each, with_suite=shared) for each in kind])
        parts.append(to_text(console, Text(one_line(title), "bold")) + table)
    for same in grouped(refused, lambda one: (one.suite, one.workload, one.finding or one.refusal)):
        parts.append(_refusal(screen, same, options))
    notes = [screen.paragraph(n, lines=1, label=Text("note"), indent=MARGIN) for n in found.notes]
    if notes:
        parts.append(to_text(console, Group(*notes)))
    parts.append(to_text(console, screen.paragraph(_closing(found, advised, refused), lines=1)))
    return "\n".join(parts)


def _row(one: Tolerance, *, with_suite: bool) -> list[Text]:
    figures = (one.atol, one.rtol, one.nondet_tol)
    return cells(
        f"{one.suite}: {one.workload}" if with_suite else one.workload,
        one.dtype,
        one.variant or one.check,
        one.config,
        *("" if figure is None else f"{figure:.1e}" if figure else "0" for figure in figures),
        f"{one.runs:,}",
        f"{one.fresh_runs:,}" + f" after {count(one.refits, 'refit')}" * bool(one.refits),
    )


def _refusal(screen: Screen, same: Sequence[Tolerance], options: Sequence[str]) -> str:
    first = same[0]
    label = Text("refused", "bold red") if first.fault else Text("none", "bold magenta")
    where = (
        some_of(column, 4)
        for column in zip(
            *((t.dtype, t.variant or t.check, t.config, t.model) for t in same), strict=True
        )
    )
    text = to_text(
        screen.console,
        Group(
            screen.paragraph(
                f"{first.workload} ({'; '.join(where)})", lines=1, label=label, indent=MARGIN
            ),
            screen.paragraph(first.refusal, lines=1, indent=MARGIN),
        ),
    )
    if first.finding:  # never wrapped, so that it can be copied
        explain = command("explain", first.finding, *options)
        text += f"{' ' * MARGIN}{printable(explain)}\n"
    return text


def _closing(found: Tolerances, advised: Sequence[Tolerance], refused: Sequence[Tolerance]) -> str:
    text = f"Sweep {found.sweep}: {count(len(advised), 'tolerance')}"
    if faults := sum(each.fault for each in refused):
        text += f", {faults:,} refused"
    if rest := len(refused) - faults:
        text += f", {rest:,} {'not advised' if found.partial else 'with nothing to go on'}"
    text += "."
    if advised:
        text += (
            f" Each is {found.margin:g} times what the runs of its fit needed, and every fresh "
            "run passed it."
        )
    plain = [each for each in advised if each.atol is not None and not each.variant]
    random = [each for each in plain if "float64" not in each.against]
    if len(random) < len(plain):
        text += " Without random numbers," * bool(random)
        text += (
            " atol and rtol hold against the float64 result rounded to the dtype, and between runs"
        )
        across = any("reference_device" in each.against for each in advised)
        text += ", and against the reference device where that has tolerances." if across else "."
    if random:
        names = some_of((each.workload for each in random), 3)
        text += f" For {names}, atol and rtol hold only between runs under one seed."
    if any(each.variant for each in advised):
        text += " A form's atol and rtol hold between it and what the sweep compared it with."
    return text
