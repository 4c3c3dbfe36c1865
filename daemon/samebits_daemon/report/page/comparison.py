"""The page of a comparison of two recordings. It plots the difference along the ops and steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from samebits_daemon.model.comparisons import Comparison, Curves
from samebits_daemon.report import comparison as words
from samebits_daemon.report.markup import Content, tag
from samebits_daemon.report.page.frame import document, section, top_bar
from samebits_daemon.report.page.marks import symbol

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 300, 52, 16, 34, 28
_LOWEST, _HIGHEST = -9, 1  # powers of ten
_MOST_TICKS, _MOST_POINTS = 10, 1500
_MARKS = {True: "clean", False: "error", None: "broken"}


class _Point(NamedTuple):
    x: int
    size: float
    title: str


def comparison_page(comparison: Comparison) -> str:
    (verdict, rows), *others = words.sections(comparison)
    names = " and ".join(comparison.names)
    heading = tag("div", tag("h1", verdict), tag("p.why", names))
    main = tag(
        "main",
        tag("div.hero", symbol(_MARKS[comparison.identical]), heading),
        _rows(rows),
        (section(f"part-{n}", title, _rows(rows)) for n, (title, rows) in enumerate(others)),
        _plots(comparison.curves, comparison.ranks),
        section("notes", "Notes", tag("ul.notes", (tag("li", n) for n in comparison.notes)))
        if comparison.notes
        else None,
    )
    return document(verdict.rstrip("."), top_bar(home=None), main)


def _rows(rows: words.Rows) -> Content:
    items = ([tag("dt", label), tag("dd", text)] for label, text in rows)
    return tag("dl.card.rows", items) if rows else None


def _plots(curves: Curves, ranks: int) -> Content:
    on_rank = f" This is rank {curves.rank}." * (ranks > 1)
    plots = []
    if curves.ops:
        points = [_Point(x, size, f"step {step}: {what}") for x, step, size, what in curves.ops]
        starts = {step: x for x, step, _, _ in reversed(curves.ops)}
        ticks = [(x, f"step {step}") for step, x in sorted(starts.items())]
        lead = (
            "How far each op's outputs differ, relative to their norm. Point at one for its name. "
            "Where ops are too many to draw, each point is the largest of several."
        )
        plot = _plot("The difference in each op", points, ticks, curves.marks)
        plots.append(section("ops", "Along the ops", plot, lead=lead + on_rank))
    if curves.steps:
        steps = curves.steps[:: -(-len(curves.steps) // _MOST_POINTS)]
        points = [_Point(step, size, f"after step {step}") for step, size in steps]
        ticks = [(step, str(step)) for step, _ in steps]
        lead = "How far the parameters differ after each optimiser step, relative to their norm."
        plot = _plot("The difference in the parameters", points, ticks, ())
        plots.append(section("steps", "Along the steps", plot, lead=lead + on_rank))
    return plots


def _y(size: float) -> float:
    """Zero lies one power of ten below the lowest."""
    power = min(max(math.log10(size), _LOWEST), _HIGHEST) if size > 0 else _LOWEST - 1
    return round(
        _TOP + (_HIGHEST - power) / (_HIGHEST - _LOWEST + 1) * (_HEIGHT - _TOP - _BOTTOM), 1
    )


def _plot(
    label: str,
    points: Sequence[_Point],
    ticks: Sequence[tuple[int, str]],
    marks: Sequence[tuple[int, str]],
) -> Element:
    first, span = points[0].x, max(points[-1].x - points[0].x, 1)

    def at(x: int) -> float:
        return round(_LEFT + 8 + (x - first) / span * (_WIDTH - _LEFT - _RIGHT - 16), 1)

    parts = []
    for size in (0, *(10.0**power for power in range(_LOWEST + 1, _HIGHEST, 2))):
        y = _y(size)
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y))
        parts.append(tag("text", f"{size:g}", x=_LEFT - 6, y=y + 4, text_anchor="end"))
    last = -math.inf
    for x, text in ticks:
        if at(x) - last >= _WIDTH / (_MOST_TICKS + 2):
            last = at(x)
            parts.append(tag("line", x1=last, x2=last, y1=_TOP, y2=_HEIGHT - _BOTTOM + 6))
            parts.append(tag("text", text, x=last, y=_HEIGHT - 8, text_anchor="middle"))
    for number, (x, text) in enumerate(marks):
        y, anchor = 12 + 14 * number, "end" if at(x) > _WIDTH / 2 else "start"
        parts.append(tag("line.place", x1=at(x), x2=at(x), y1=y + 3, y2=_HEIGHT - _BOTTOM))
        parts.append(tag("text.place", text, x=at(x), y=y, text_anchor=anchor))
    for x, size, title in points:
        said = tag("title", f"{title}: {size:.1e}" if size else f"{title}: none measured")
        parts.append(tag("circle" + ".zero" * (not size), said, cx=at(x), cy=_y(size), r=2.5))
    plot = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label)
    return tag("div.card.plot.scrolls", plot, tabindex=0)
