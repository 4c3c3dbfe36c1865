"""JUnit XML. It has a failure if the exit status is 1, and an error if that is 2 or 3."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element, indent, tostring

from samebits.records import Finding, Report, Severity, State, Sweep
from samebits_daemon.model.findings import fails
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.model.names import count
from samebits_daemon.report.commands import next_commands
from samebits_daemon.report.grid import Cell, Grid
from samebits_daemon.report.markup import tag
from samebits_daemon.report.verdicts import judged
from samebits_daemon.report.words import one_line, some_of

_FINDINGS_IN_A_TEST = 10
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(grid: Grid, *, fail_on: Severity, server: str | None = None) -> str:
    """A test suite for the sweep itself, and one for each config."""
    report, sweep = grid.report, grid.report.sweep
    by_config: dict[str, list[Element]] = defaultdict(list)
    for place, cell in grid.in_order():
        name = f"{place.workload} [{place.config}, {grid.columns[place.column].name}]"
        for turn, (ending, outcome) in enumerate(_outcomes(cell, report, fail_on, server)):
            # The first keeps the plain name, so that a test's history goes on when it crashes.
            title = f"{name} {ending}" if turn else name
            by_config[place.config].append(_test(f"samebits.{place.suite}", title, *outcome))
    erred = any(test.find("error") is not None for some in by_config.values() for test in some)
    suites = {"samebits": list(_sweep_tests(report, erred))}
    suites |= {f"samebits: {config}": tests for config, tests in by_config.items()}

    started = f"{sweep.started_at or sweep.created_at:%Y-%m-%dT%H:%M:%S}"
    everything = [test for tests in suites.values() for test in tests]
    root = tag("testsuites", name="samebits", **_counts(everything))
    if sweep.started_at and sweep.finished_at:
        root.set("time", f"{(sweep.finished_at - sweep.started_at).total_seconds():.3f}")
    for name, tests in suites.items():
        properties = tag("properties", tag("property", name="sweep", value=sweep.id))
        counts = _counts(tests)
        root.append(tag("testsuite", properties, tests, name=name, timestamp=started, **counts))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(tests: Sequence[Element]) -> dict[str, int]:
    return {"tests": len(tests)} | {
        name: sum(test.find(child) is not None for test in tests)
        for name, child in _COUNTED.items()
    }


def _test(classname: str, name: str, *outcome: Element) -> Element:
    return tag("testcase", outcome, classname=one_line(classname), name=one_line(name))


def _outcome(element: str, kind: str, message: str, detail: str = "") -> Element:
    return tag(element, detail or message, message=one_line(message), type=kind)


def _outcomes(
    cell: Cell, report: Report, fail_on: Severity, server: str | None
) -> Iterator[tuple[str, list[Element]]]:
    """What ran is one test, and the gaps of each status are another."""
    if cell.ok or cell.findings:
        outcome = []
        if failing := [each for each in cell.findings if fails(each, fail_on)]:
            detail = _described(failing, report.sweep, server)
            outcome.append(_outcome("failure", failing[0].kind, failing[0].message, detail))
        elif not judged(report.sweep):
            outcome.append(_outcome("skipped", "unjudged", "it ran, and was not judged"))
        others = some_of((_title(each) for each in cell.findings if not fails(each, fail_on)), 3)
        yield "", [*outcome, tag("system-out", f"{cell.runs_differed()}\n{others}".strip())]
    for status, number in cell.statuses().items():
        gaps = [gap for gap in cell.gaps if gap.status is status]
        message = f"{count(number, 'observation')} {status}: {gaps[0].reason}"
        detail = "\n\n".join(f"{gap.count:,}, first {gap.first}: {gap.reason}" for gap in gaps)
        element = "error" if status in BROKEN else "skipped"
        yield status, [_outcome(element, status, message, detail)]


def _title(finding: Finding) -> str:
    state = " (new)" * finding.new + f" (waived by {finding.waiver})" * bool(finding.waiver)
    return f"{finding.severity} {finding.kind} {finding.id}{state}"


def _described(findings: Sequence[Finding], sweep: Sweep, server: str | None) -> str:
    def paragraph(finding: Finding) -> str:
        commands = next_commands(finding.id, sweep, server)
        return "\n".join([_title(finding), finding.message, *commands])

    parts = [paragraph(finding) for finding in findings[:_FINDINGS_IN_A_TEST]]
    if rest := findings[_FINDINGS_IN_A_TEST:]:
        parts.append(f"and {count(len(rest), 'more finding')}")
    return "\n\n".join(parts)


def _sweep_tests(report: Report, erred: bool) -> Iterator[Element]:
    """`erred` says whether a gap has been given as an error."""
    sweep = report.sweep
    incomplete = replace(report, findings=()).exit_status() != 0
    outcome = []
    if sweep.state is not State.COMPLETE or (incomplete and not erred and not sweep.problems):
        why = sweep.error or "not everything was examined"
        outcome.append(_outcome("error", sweep.state, f"the sweep is {sweep.state}: {why}"))
    yield _test("samebits", "the sweep is complete", *outcome)
    for number, problem in enumerate(sweep.problems, 1):
        yield _test("samebits", f"problem {number}", _outcome("error", "problem", problem))
    for device in sweep.absent:
        absent = _outcome("skipped", "absent", f"{device.id} was expected, and absent")
        yield _test("samebits", f"device {device.id}", absent)
