"""The determinism table: how many runs differed, by workload, device and config."""

import csv
import io
import re
import string

from samebits.records import Status
from samebits_daemon.model.names import count
from samebits_daemon.report import words
from samebits_daemon.report.grid import Cell, CellKey, Grid
from samebits_daemon.report.verdicts import judged

_GAPS = [status for status in Status if status is not Status.OK]
_HEADER = [
    *("sweep", "suite", "workload", "device", "model", "torch", "config", "result"),
    *("runs", "runs_differed_at_least", "checks_differed", "dtypes_differed"),
    *map(str, Status),
    *("max_error_units", "worst_finding"),
]
# Where a semicolon separates fields, a spreadsheet starts a new cell there, quotes or not.
_FORMULA = re.compile('(^|;)(?=[ "]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in string.punctuation}


def _result(cell: Cell) -> str:
    gaps = ", ".join(f"{number:,} {status}" for status, number in cell.statuses().items())
    if not cell.ok:
        return f"did not run: {gaps}" if gaps else "did not run"
    return cell.runs_differed() + f"; {gaps}" * bool(gaps)


def _racy(cell: Cell, part: int) -> list[str]:
    return sorted({str(pair[part]) for pair in cell.racy})


def csv_table(grid: Grid) -> str:
    """One row for each cell. The grid has a column for each device."""
    sweep, devices = grid.report.sweep, {device.id: device for device in grid.report.devices}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_HEADER)
    for place, cell in grid.in_order():
        name, statuses = grid.columns[place.column].name, cell.statuses()
        device = devices.get(name)
        about = (words.hardware(device), device.torch) if device else ("", "")
        worst = str(cell.findings[0].severity) if cell.findings else ""
        units = cell.error_units and float(f"{cell.error_units:.4g}")
        row = [
            *(sweep.id, place.suite, place.workload, name, *about, place.config, _result(cell)),
            *(cell.runs, cell.differed if cell.runs else None),
            *(" ".join(_racy(cell, 0)), " ".join(_racy(cell, 1))),
            *(cell.ok, *(statuses[status] for status in _GAPS)),
            *(units, worst or ("" if judged(sweep) else "not judged")),
        ]
        writer.writerow(_not_a_formula(value) if isinstance(value, str) else value for value in row)
    return text.getvalue()


def _not_a_formula(text: str) -> str:
    """Put an apostrophe before a formula, so that a spreadsheet reads it as text."""
    return _FORMULA.sub(r"\1'", words.one_line(text))


def _literal(text: str) -> str:
    """Quote a name for Markdown, so that GitHub makes no link, mention or emoji of it."""
    text = words.one_line(text)
    if not text or set(text) & set("`|\\<>&[]"):
        return text.translate(_ENTITIES)
    return f"`{text}`"


def _markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return "no observation"
    result = _result(cell)
    if not cell.racy:
        return result
    runs, semicolon, gaps = result.partition(";")
    where = ", ".join(_racy(cell, 0)) + " in " + ", ".join(map(_literal, _racy(cell, 1)))
    return f"**{runs}** ({where}){semicolon}{gaps}"


def markdown_table(grid: Grid) -> str:
    """A table for each column of the grid, with the configs side by side."""
    sweep, configs, workloads = grid.report.sweep, grid.configs(), grid.workloads()
    request = sweep.request
    lines = [
        f"# Runs that differed in sweep {_literal(sweep.id)}",
        "",
        f"{_literal(words.subject(sweep))}, {words.created(sweep)}, {sweep.state}."
        f" Each check of each case was to run {count(request.repeats, 'time')} in"
        f" {'each of ' * (request.processes > 1)}"
        f"{count(request.processes, 'process', 'processes')}. A run differed if its bits"
        " were not those of the first on the same device. A rare race needs more runs, and runs"
        " that agree can still be wrong.",
    ]
    missing = [sweep.error] * bool(sweep.error) + list(sweep.problems)
    missing += [f"{device.id} was expected, and absent" for device in sweep.absent]
    if missing:
        lines += ["", "Not examined:", "", *(f"- {_literal(text)}" for text in missing)]
    for at, column in enumerate(grid.columns):
        lines += ["", f"## {_literal(column.name)}", "", _literal(column.hardware), ""]
        rows = [["Workload", *map(_literal, configs)], ["---"] * (len(configs) + 1)]
        for key, title in workloads.items():
            cells = (grid.cells.get(CellKey(*key, config, at)) for config in configs)
            rows.append([_literal(title), *map(_markdown_cell, cells)])
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines) + "\n"
