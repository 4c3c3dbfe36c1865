"""What `samebits doctor` prints."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from samebits_daemon.doctor.diagnosis import Diagnosis, Outcome
from samebits_daemon.model.names import count
from samebits_daemon.report.screen import Screen

_STYLES = {
    Outcome.OK: "green",
    Outcome.WARNING: "bold yellow",
    Outcome.PROBLEM: "bold red",
    Outcome.UNCHECKED: "dim",
}
_COLUMN = 11


def diagnoses_text(console: Console, diagnoses: Sequence[Diagnosis]) -> str:
    paragraph = Screen(console, everything=True).paragraph
    tally = Counter(each.outcome for each in diagnoses)
    summary = [count(tally[Outcome.PROBLEM], "problem") if tally[Outcome.PROBLEM] else "no problem"]
    summary += [count(tally[Outcome.WARNING], "warning")] * bool(tally[Outcome.WARNING])
    summary += [f"{tally[Outcome.UNCHECKED]} unchecked"] * bool(tally[Outcome.UNCHECKED])
    with console.capture() as captured:
        for each in diagnoses:
            label = Text.assemble(
                (each.outcome.ljust(_COLUMN), _STYLES[each.outcome]), each.subject
            )
            console.print(paragraph(each.message, lines=1, label=label, indent=2 * _COLUMN))
            if each.advice:
                console.print(paragraph(each.advice, lines=1, indent=2 * _COLUMN, style="bold"))
        console.print(f"\nFound {', '.join(summary)}.")
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
