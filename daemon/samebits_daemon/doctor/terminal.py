"""What `samebits doctor` prints."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel
from samebits_daemon.model.names import count
from samebits_daemon.report.terminal.screen import Screen

_STYLES = {
    DiagnosisLevel.OK: "green",
    DiagnosisLevel.WARNING: "bold yellow",
    DiagnosisLevel.PROBLEM: "bold red",
    DiagnosisLevel.UNCHECKED: "dim",
}
_COLUMN = 11


def diagnoses_text(console: Console, diagnoses: Sequence[Diagnosis]) -> str:
    paragraph = Screen(console, everything=True).paragraph
    totals = Counter(each.outcome for each in diagnoses)
    problems, warnings = totals[DiagnosisLevel.PROBLEM], totals[DiagnosisLevel.WARNING]
    summary = [count(problems, "problem") if problems else "no problem"]
    if warnings:
        summary.append(count(warnings, "warning"))
    if unchecked := totals[DiagnosisLevel.UNCHECKED]:
        summary.append(f"{unchecked} unchecked")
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
