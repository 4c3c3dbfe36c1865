"""The top of the page: the verdict, the counts, and whatever went unexamined."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from samebits.records import Kind, Report, Severity, State
from samebits_daemon.model.findings import fails
from samebits_daemon.model.gaps import BROKEN, gap_counts
from samebits_daemon.model.names import count
from samebits_daemon.report import words
from samebits_daemon.report.grid import Grid
from samebits_daemon.report.markup import Content, tag
from samebits_daemon.report.page.frame import moment, sweep_address
from samebits_daemon.report.page.marks import ADVICE, symbol
from samebits_daemon.report.verdicts import Verdict, judged
from samebits_daemon.report.words import some_of

_ALARMS_SHOWN = 4


def verdict_section(grid: Grid, verdict: Verdict, fail_on: Severity, home: str | None) -> Element:
    report = grid.report
    why = [tag("p.why", _why(report, fail_on)), _baseline(report, home)]
    text = tag("div", tag("h1", verdict.word), why, _facts(report))
    hero = tag(f"div.hero.is-{verdict.mark}", symbol(verdict.mark), text, _counts(report, verdict))
    alarms = _lines([*_alarm_lines(report), *_gap_lines(grid)])
    return tag("section", hero, alarms, _figures(report), id="verdict", aria_label="Verdict")


def _baseline(report: Report, home: str | None) -> Element | None:
    """It does not say "new": a schedule may have reported a finding that the baseline lacks."""
    diff = report.diff
    if not (before := diff.before if diff else report.sweep.request.baseline):
        return None
    name = tag("code", before)
    link = tag("a", name, href=sweep_address(before, home)) if home else name
    said = "nothing was compared"
    if diff and diff.compared:
        said = f"{len(diff.changed):,} of {count(diff.compared, 'result')} changed"
    if diff and diff.new:
        said += (
            f", and it lacks {count(len(diff.new), 'other finding' if diff.changed else 'finding')}"
        )
    return tag("p.why", "Against the baseline ", link, f", {said}.")


def _why(report: Report, fail_on: Severity) -> str:
    sweep = report.sweep
    if not sweep.state.finished:
        steps = f", at {sweep.steps_done:,} of {sweep.steps_total:,}" * bool(sweep.steps_total)
        return f"The sweep is {sweep.phase or sweep.state}{steps}. There is no verdict yet."
    failing = [f for f in report.findings if fails(f, fail_on)]
    if failing:
        where = some_of((finding.workload for finding in failing), 3)
        found = f"{count(len(failing), 'finding')} at or above {fail_on}, in {where}."
    elif not sweep.coverage.ok:
        found = "Nothing was checked."
    elif not judged(sweep):
        found = "What ran was not judged."
    else:
        unwaived = "unwaived " * any(finding.waiver for finding in report.findings)
        found = f"No {unwaived}finding at or above {fail_on}"
        found += f" in {count(sweep.coverage.ok, 'ok observation')}."
    if sweep.state is State.CANCELLED:
        found += " The sweep was cancelled."
    for status in BROKEN:
        if number := getattr(sweep.coverage, status):
            found += f" {count(number, 'observation')} {words.GAPS[status]}."
    return found + "".join(f" {each}." for each in words.left_out(sweep))


def _facts(report: Report) -> Element:
    sweep, ran, request = report.sweep, report.sweep.coverage, report.sweep.request
    facts: list[Content] = [tag("strong", words.subject(sweep))]
    if sweep.schedule != "adhoc":
        facts.append(f"schedule {sweep.schedule}" + f" ({sweep.trigger})" * bool(sweep.trigger))
    if ran.cases:
        facts += [count(ran.workloads, "workload"), count(ran.cases, "case")]
        facts += [count(len(report.devices), "device")]
        facts += [f"{count(request.repeats * request.processes, 'run')} each"]
    facts += [moment(sweep.created_at), *filter(None, [words.took(sweep)]), tag("code", sweep.id)]
    return tag("ul.facts", (tag("li", fact) for fact in facts))


def _counts(report: Report, verdict: Verdict) -> Element | None:
    ran = report.sweep.coverage
    if not report.sweep.state.finished or not ran.planned:
        return None
    unwaived = verdict.unwaived
    known = judged(report.sweep) or bool(report.findings)
    broken, declined = gap_counts(ran)

    def tile(number: int, label: str, mark: str, anchor: str) -> Element:
        figure = tag("b", f"{number:,}" if known or anchor == "gaps" else "?")
        kind = f"a.tile.is-{mark}" if number else "a.tile.zero"
        return tag(kind, figure, tag("span", label), href=f"#{anchor}")

    def found(severity: Severity, mark: str) -> Element:
        plural = unwaived[severity] != 1 and severity is not Severity.INFO
        return tile(unwaived[severity], severity + "s" * plural, mark, "findings")

    ways = [word for status, word in words.GAPS.items() if getattr(ran, status)]
    way = ways[0] if len(ways) == 1 else "gaps"
    tiles = [
        found(Severity.ERROR, "error"),
        found(Severity.WARNING, "warning"),
        found(Severity.INFO, "rounding"),
        tile(broken + declined, way, "broken" if broken else "declined", "gaps"),
    ]
    extras = [
        f"{number:,} {label}"
        for label, number in (
            ("new", sum(finding.new and not finding.waiver for finding in report.findings)),
            ("waived", len(report.findings) - unwaived.total()),
        )
        if number
    ]
    caption = ", ".join([f"{ran.ok:,} of {count(ran.planned, 'observation')} ok", *words.gaps(ran)])
    caption += f". Findings: {', '.join(extras)}" * bool(extras)
    bar = _bar({"clean": ran.ok, "declined": declined, "broken": broken})
    return tag("div.counts", tag("div.tiles", tiles), bar, tag("p.caption", caption))


def _bar(parts: dict[str, int]) -> Element:
    """The smallest part is still wide enough to see."""
    least = sum(parts.values()) / 80
    widths = {mark: max(number, least) for mark, number in parts.items() if number}
    pieces, start = [], 0.0
    for mark, width in widths.items():
        share = 100 * width / sum(widths.values())
        where = {"x": f"{start:.2f}%", "width": f"{share:.2f}%", "height": "100%"}
        pieces.append(tag(f"rect.is-{mark}", **where))
        start += share
    return tag("svg.bar", pieces, aria_hidden="true")


def _figures(report: Report) -> Element | None:
    labelled = [("Soak", text) for text in words.soak_totals(report.sweep)]
    labelled += [("Accuracy", text) for text in words.error_sizes(report.sweep)]
    return _lines([_line("rounding", label, f"{text}.") for label, text in labelled])


def _gap_lines(grid: Grid) -> Iterator[Element]:
    gaps = [(gap.status, place.workload) for place, cell in grid.cells.items() for gap in cell.gaps]
    for status in BROKEN:
        if names := some_of((name for own, name in gaps if own is status), 3):
            yield _line("broken", words.GAPS[status].capitalize(), f"{names}. {ADVICE[status]}")


def _lines(lines: list[Element]) -> Element | None:
    if not lines:
        return None
    shown, rest = lines[:_ALARMS_SHOWN], lines[_ALARMS_SHOWN:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), rest) if rest else None
    return tag("div.card.alarms", shown, more)


def _line(mark: str, label: str, text: str) -> Element:
    return tag("p.alarm", symbol(mark), tag("strong", label), tag("span", text))


def _alarm_lines(report: Report) -> Iterator[Element]:
    if report.sweep.error:
        yield _line("broken", "Cause", report.sweep.error)
    suspects = (f for f in report.findings if f.kind is Kind.SUSPECT_DEVICE and not f.waiver)
    nodes = {device.id: f" on {device.node}" for device in report.devices}
    for device, number in Counter(one for f in suspects for one in f.devices).items():
        claim = f"disagrees with its peers in {count(number, 'finding')}"
        yield _line("error", "Suspect", f"{device}{nodes.get(device, '')} {claim}.")
    if absent := report.sweep.absent:
        names = some_of((device.id for device in absent), 5)
        yield _line("broken", "Absent", f"Expected, and not swept: {names}.")
    for problem in report.sweep.problems:
        yield _line("broken", "Problem", problem)
