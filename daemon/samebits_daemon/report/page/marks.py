"""What a cell of the heat map can say. Each mark has a symbol, so that colour is never needed."""

from xml.etree.ElementTree import Element

from samebits.records import Finding, Kind, Severity, Status
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.findings import NO_VERDICT, RACES
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.report.grid import Cell
from samebits_daemon.report.markup import tag

# The worst first: a cell gets the first that applies.
MARKS = {
    "error": ("\N{MULTIPLICATION X}", "error"),
    "warning": ("\N{BLACK UP-POINTING TRIANGLE}", "warning"),
    "broken": ("!", "a gap"),
    "waived": ("W", "waived"),
    "unjudged": ("\N{WHITE CIRCLE}", "not judged"),
    "undecided": ("?", NO_VERDICT),
    "declined": ("\N{EN DASH}", "a harmless gap"),
    "tolerated": ("~", "within nondet_tol"),
    "rounding": ("\N{ALMOST EQUAL TO}", "within rounding"),
    "clean": ("\N{CHECK MARK}", "no finding"),
}
ADVICE = {  # the next step after a gap
    Status.ERROR: "Fix what raised the exception, and sweep again. If the check does not suit your"
    " workload, leave it out with skip=.",
    Status.CRASHED: "The process that ran it died. Sweep this workload alone with --match to see"
    " whether it dies again, and read the node's kernel log.",
    Status.TIMEOUT: "If it is only slow, sweep again with a longer --timeout.",
    Status.LOST: "Its node went away, or the sweep was cancelled. Sweep again.",
    Status.REFUSED: "torch has no deterministic form of this op. Use another op, or a config with"
    " warn_only=true.",
    Status.UNSUPPORTED: "This check cannot be made here. That does not fail the sweep.",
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
