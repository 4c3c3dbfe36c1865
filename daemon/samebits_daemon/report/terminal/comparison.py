"""A comparison of two recordings, for a terminal."""

from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits_daemon.model.comparisons import Comparison
from samebits_daemon.report import comparison as words
from samebits_daemon.report.terminal.screen import Screen, to_text

_STYLES = {True: "bold green", False: "bold red", None: "bold magenta"}


def comparison_text(console: Console, comparison: Comparison) -> str:
    screen = Screen(console, everything=True)
    style = _STYLES[comparison.identical]

    def parts() -> Iterator[RenderableType]:
        for number, (title, rows) in enumerate(words.sections(comparison)):
            yield from [Text()] * bool(number)
            yield screen.paragraph(title, lines=1, style="bold" if number else style)
            for label, text in rows:
                margin = Text(f"  {label}", "dim")
                yield screen.paragraph(text, lines=1, label=margin, indent=10 if label else 2)
        if comparison.notes:
            yield from (Text(), Text("Notes", "bold"))
            for note in comparison.notes:
                yield screen.paragraph(note, lines=1, label=Text("  - "))

    return to_text(console, Group(*parts()))
