"""What a cell of the heat map can say. Each mark has a symbol, so that colour is never needed."""

from xml.etree.ElementTree import Element

from samebits.records import Finding, Kind, Severity
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.findings import NO_VERDICT, RACES
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.report.grid import Cell
from samebits_daemon.report.markup import tag

# The worst first: a cell gets the first that applies.
MARKS = {
    "error": ("\N{MULTIPLICATION X}", "error"),
    "warning": ("\N{BLACK UP-POINTING TRIANGLE}", "warning"),
    "broken": ("!", "did not finish"),
    "waived": ("W", "waived"),
    "unjudged": ("\N{WHITE CIRCLE}", "not judged"),
    "undecided": ("?", NO_VERDICT),
    "declined": ("\N{EN DASH}", "could not run"),
    "tolerated": ("~", "within nondet_tol"),
    "rounding": ("\N{ALMOST EQUAL TO}", "within rounding"),
    "clean": ("\N{CHECK MARK}", "no finding"),
}
_OF_RACES = (*RACES, Kind.SUSPECT_DEVICE)


def symbol(mark: str) -> Element:
    """Screen readers skip the symbol, so put its meaning beside it."""
    return tag(f"span.mark.{mark}", MARKS[mark][0], aria_hidden="true")


def finding_mark(finding: Finding) -> str:
    if finding.waiver:
        return "waived"
    if finding.severity is not Severity.INFO:
        return str(finding.severity)
    return "undecided" if finding.undecided else "rounding"


def cell_mark(cell: Cell, judged: bool) -> str:
    applying = {finding_mark(finding) for finding in cell.findings}
    if any(gap.status in BROKEN for gap in cell.gaps):
        applying.add("broken")
    if not cell.ok:
        applying.add("declined")
    elif not judged:
        applying.add("unjudged")
    elif cell.racy and not any(finding.kind in _OF_RACES for finding in cell.findings):
        # Only the gradchecks have a tolerance. Any other runs that differ are never a pass.
        applying.add("tolerated" if all(c in GRADCHECKS for c, _ in cell.racy) else "warning")
    return next((mark for mark in MARKS if mark in applying), "clean")
