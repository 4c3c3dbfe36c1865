"""What the page's script draws: cells, findings, gaps and error counts, as plain values."""

import math
import re
from collections.abc import Sequence
from typing import Any

from samebits.records import Finding
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.findings import RACES, affected_devices
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.report.commands import command, next_commands, rerun_commands, rerun_options
from samebits_daemon.report.grid import EDGES, Cell, Grid
from samebits_daemon.report.markup import visible
from samebits_daemon.report.page.marks import ADVICE, MARKS, cell_mark, finding_mark
from samebits_daemon.report.verdicts import judged
from samebits_daemon.report.words import GAPS, one_line, printable, some_of

MOST_FINDINGS = 30_000  # about 15 MB. The marks and counts still cover every finding.
_DEVICES_BY_NAME = 6
_ID, _REASON = "FINDING_ID", "WAIVER_REASON"  # the script puts their values in a command, quoted


def page_data(grid: Grid, server: str | None, address: str) -> dict[str, Any]:
    """`address` is one that always gives this sweep, or "" to keep the page's own."""
    report, sweep = grid.report, grid.report.sweep
    gone = report.diff.gone[:MOST_FINDINGS] if report.diff else ()
    configs = {name: at for at, name in enumerate(grid.configs())}
    titles = grid.workloads()
    rows = {key: at for at, key in enumerate(titles)}
    reasons: dict[str, int] = {}
    columns = {device: at for at, column in enumerate(grid.columns) for device in column.devices}

    def described(finding: Finding) -> dict[str, Any]:
        key = (finding.suite, finding.workload)
        own = {columns[device] for device in affected_devices(finding) if device in columns}
        place = {"row": rows.get(key), "config": configs.get(finding.config)}
        return _finding(finding, titles.get(key, finding.workload)) | place | {"columns": [*own]}

    # A waived error must not push a finding that counts off the page.
    findings = sorted(report.findings, key=lambda one: bool(one.waiver))[:MOST_FINDINGS]
    listed = [described(finding) for finding in findings]
    if diff := report.diff:
        changes = {one.id: "new" for one in diff.new} | {one.id: "changed" for one in diff.changed}
        for finding, entry in zip(findings, listed, strict=True):
            if finding.id in changes:
                entry["change"] = changes[finding.id]
    named = {finding.waiver for finding in findings}
    options = rerun_options(sweep, server)
    *commands, waive = _templates(next_commands(_ID, sweep, server, _REASON))
    return {
        "marks": [{"name": name, "symbol": s, "label": text} for name, (s, text) in MARKS.items()],
        "sweep": one_line(sweep.id),
        "address": address,
        "statuses": {
            word: {"mark": "broken" if each in BROKEN else "declined", "advice": ADVICE[each]}
            for each, word in GAPS.items()
        },
        "judged": judged(sweep),
        "workloads": [printable(title) for title in titles.values()],
        "configs": [one_line(name) for name in configs],
        "columns": [
            {
                "name": one_line(column.name),
                "hardware": one_line(column.hardware),
                "role": column.role,
                "devices": [one_line(device) for device in column.devices],
            }
            for column in grid.columns
        ],
        "cells": [
            {"row": rows[place[:2]], "config": configs[place.config], "column": place.column}
            | _cell(cell, judged(sweep), reasons)
            for place, cell in grid.cells.items()
        ],
        "reasons": [visible(reason) for reason in reasons],
        "findings": listed,
        "unlisted": len(report.findings) - len(listed),
        "gone": [described(finding) | {"change": "gone"} for finding in gone],
        "waivers": [
            [one_line(one.id), f"Until {one.expires_at:%Y-%m-%d %H:%M %Z}: {visible(one.reason)}"]
            for one in report.waivers
            if one.id in named
        ],
        "commands": commands,
        "waiveCommand": waive,
        # A finding that went away is in the baseline, and needs no waiver.
        "goneCommands": _templates(rerun_commands(_ID, diff.before, options) if diff else []),
        "everything": one_line(command("show", sweep.id, "--json", server=server)),
        "edges": EDGES,
        "errors": [
            {"dtype": one_line(dtype), "config": configs[config], "column": column, "bins": bins}
            | {"limit": _number(_limit(grid, dtype))}
            for (dtype, config, column), bins in sorted(grid.errors.items())
        ],
    }


def _templates(commands: Sequence[str]) -> list[list[str]]:
    return [re.split(f"({_ID}|{_REASON})", printable(text)) for text in commands]


def _limit(grid: Grid, dtype: str) -> float:
    request = grid.report.sweep.request
    narrow = dtype in FORMATS and FORMATS[dtype].eps > FORMATS["float32"].eps
    return request.rounding_limit_16bit if narrow else request.rounding_limit


def _number(value: float | None) -> float | str | None:
    """JSON has no infinity, but JavaScript's Number() reads this."""
    if value is None:
        return None
    return float(f"{value:.6g}") if abs(value) < 1e308 and not math.isnan(value) else "Infinity"


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def _cell(cell: Cell, was_judged: bool, reasons: dict[str, int]) -> dict[str, Any]:
    gaps = [
        {
            "status": GAPS[gap.status],
            "reason": reasons.setdefault(gap.reason, len(reasons)),
            "count": gap.count,
            "first": one_line(gap.first),
        }
        for gap in cell.gaps
    ]
    return _given(
        {
            "mark": cell_mark(cell, was_judged),
            "ok": cell.ok,
            "runs": cell.runs_differed(),
            "share": _number(cell.differed / cell.comparisons if cell.comparisons else None),
            "units": _number(cell.error_units),
            "findings": len(cell.findings) or None,
            "gaps": gaps,
        }
    )


def _finding(finding: Finding, title: str) -> dict[str, Any]:
    against = finding.devices[len(affected_devices(finding)) :] or finding.peers
    texts = {
        "id": finding.id,
        "workload": title,
        "dtype": finding.dtype,
        "configName": finding.config,
        "devices": some_of(affected_devices(finding), _DEVICES_BY_NAME),
        "against": some_of(against, _DEVICES_BY_NAME) or finding.other_config,
        "variant": finding.variant,
        "persistence": finding.persistence,
        "waiver": finding.waiver,
    }
    racy = finding.kind in RACES and finding.distinct
    return _given(
        {name: one_line(text) for name, text in texts.items() if text}
        | {
            "mark": finding_mark(finding),
            "kind": finding.kind,
            "severity": finding.severity,
            "check": finding.check,
            "sample": finding.sample or None,
            "message": visible(finding.message),
            "results": f"{finding.distinct:,} in {finding.runs:,} runs" if racy else None,
            "units": _number(finding.error_units),
            "maxAbs": _number(finding.max_abs),
            "nondetTol": _number(finding.nondet_tol),
            "new": finding.new or None,
        }
    )
