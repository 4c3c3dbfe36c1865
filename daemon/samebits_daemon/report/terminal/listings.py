"""The tables of `samebits devices`, `sweeps`, `baseline` and `waive --list`."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console, Group
from rich.text import Text

from samebits.records import Baseline, Device, Severity, Waiver
from samebits_daemon.report import words
from samebits_daemon.report.terminal.screen import Screen, to_text
from samebits_daemon.report.terminal.sections import MARGIN, STYLES
from samebits_daemon.report.verdicts import Verdict


def columns(console: Console, header: Sequence[str], rows: Iterable[Sequence[Text]]) -> str:
    """Aligned, and never wrapped or cut: ids are copied from here, and lines are searched."""
    table = [[Text(title, "bold") for title in header], *rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*table, strict=True)]
    with console.capture() as capture:
        for row in table:
            for cell, width in zip(row[:-1], widths, strict=False):
                cell.pad_right(width - cell.cell_len)
            console.print(Text("  ").join(row), soft_wrap=True)
    return capture.get()


def cells(*texts: str) -> list[Text]:
    return [Text(words.one_line(text) or "-") for text in texts]


def devices_text(
    console: Console, devices: Iterable[Device], problems: Iterable[str], notes: Iterable[str]
) -> str:
    rows = [
        cells(one.id, one.node, one.vendor, one.torch_device, one.torch, words.hardware(one))
        for one in devices
    ]
    screen = Screen(console, everything=True)
    remarks = [
        screen.paragraph(text, lines=1, label=label, indent=MARGIN)
        for label, texts in ((Text("problem", "bold magenta"), problems), (Text("note"), notes))
        for text in texts
    ]
    table = columns(console, ["id", "node", "vendor", "device", "torch", "model"], rows)
    return table + (to_text(console, Group(Text(), *remarks)) if remarks else "")


def _found(verdict: Verdict, severity: Severity) -> Text:
    if not verdict.has_counts:
        return Text("-")
    number = verdict.unwaived[severity]
    return Text(f"{number:,}", STYLES[severity] if number else "")


def sweeps_text(console: Console, verdicts: Iterable[Verdict]) -> str:
    def row(verdict: Verdict) -> list[Text]:
        sweep, ran = verdict.sweep, verdict.sweep.coverage
        ok = f"{ran.ok:,} of {ran.planned:,}" if ran.planned else ""
        schedule = "" if sweep.schedule == "adhoc" else f" ({sweep.schedule})"
        return [
            *cells(sweep.id, words.created(sweep), verdict.in_a_list, ok),
            _found(verdict, Severity.ERROR),
            _found(verdict, Severity.WARNING),
            *cells(words.subject(sweep) + schedule),
        ]

    header = ["id", "created", "verdict", "ok", "errors", "warnings", "suites"]
    return columns(console, header, map(row, verdicts))


def baselines_text(console: Console, baselines: Iterable[Baseline]) -> str:
    rows = (cells(one.schedule, one.sweep, words.moment(one.pinned_at)) for one in baselines)
    return columns(console, ["schedule", "sweep", "pinned"], rows)


def selectors(waiver: Waiver) -> str:
    named = {
        "finding": waiver.findings,
        "kind": waiver.kinds,
        "workload": waiver.match,
        "config": waiver.configs,
        "device": waiver.devices,
    }
    return "; ".join(f"{name} {' or '.join(values)}" for name, values in named.items() if values)


def waivers_text(console: Console, waivers: Iterable[Waiver], now: datetime) -> str:
    def row(one: Waiver) -> list[Text]:
        expires = words.moment(one.expires_at) + " (expired)" * (one.expires_at <= now)
        return cells(one.id, expires, selectors(one), one.reason)

    return columns(console, ["id", "expires", "covers", "reason"], map(row, waivers))
