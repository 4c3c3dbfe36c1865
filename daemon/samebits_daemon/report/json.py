"""The `--json` output. Fields may be added within a format, but never renamed or removed."""

import json
import math
from typing import Any

import msgspec

from samebits.records import Report
from samebits_daemon.model.comparisons import Comparison

FORMAT = 1


def _strict(value: Any) -> Any:
    """JSON has no infinity and no NaN. Write them as protobuf's JSON does."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def document(**records: object) -> str:
    """One object, in ASCII, with `format` first."""
    compact = json.dumps(_strict(msgspec.to_builtins({"format": FORMAT} | records)))
    return msgspec.json.format(compact, indent=2) + "\n"


def report_document(report: Report, **more: object) -> str:
    return document(
        sweep=report.sweep,
        devices=report.devices,
        coverage=report.sweep.coverage,
        configs=report.sweep.configs,
        gaps=report.gaps,
        findings=report.findings,
        **({"diff": report.diff} if report.diff else {}),
        **({"waivers": report.waivers} if report.waivers else {}),
        **more,
    )


def comparison_document(comparison: Comparison) -> str:
    """The first divergence is spelled out at the top level, and the others are under `later`."""
    first, *later = comparison.divergences or [None]
    top = {"cause": "", "first_op": None, "step": None, "rank": None} | (
        vars(first) if first else {}
    )
    rest = {
        name: value
        for name, value in vars(comparison).items()
        if name not in ("divergences", "curves")
    }
    notes = (*(first.notes if first else ()), *comparison.notes)
    return document(
        **{"identical": comparison.identical} | top | rest | {"later": later, "notes": notes}
    )
