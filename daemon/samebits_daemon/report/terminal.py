"""The report for people: one screen, or everything."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits.records import Report, Severity, State, Status
from samebits_daemon.report import sections, words
from samebits_daemon.report.screen import LINES, Screen, Section, to_text
from samebits_daemon.report.words import count

_CLOSING_LINES = 5
_BROKEN = (Status.ERROR, Status.CRASHED, Status.TIMEOUT, Status.LOST)
_PLURALS = {"kind of device": "kinds of device", "cause of gaps": "causes of gaps"}


def report_text(
    report: Report,
    console: Console,
    *,
    fail_on: Severity = Severity.ERROR,
    everything: bool = False,
    server: str | None = None,
) -> str:
    """Draw a report in the console's width and colours. `server` is the daemon it came from."""
    screen = Screen(console, everything=everything)
    lowest = Severity.INFO if everything or fail_on is Severity.INFO else Severity.WARNING
    groups = sections.finding_groups(f for f in report.findings if f.severity.rank >= lowest.rank)
    minor = [finding for finding in report.findings if finding.severity.rank < lowest.rank]

    devices = sections.devices(screen, report)
    configs = sections.configs(screen, report)
    findings = sections.findings(screen, groups)
    info = sections.info(screen, minor)
    needed = sections.tolerances(screen, report)
    gaps = sections.gaps(screen, report.gaps)
    problems = sections.problems(screen, report.sweep.problems)
    notes = sections.notes(screen, report.sweep.notes)
    blocks = [[configs], [findings], [info, needed, gaps, problems, notes]]
    blocks = [block for block in blocks if any(section.size for section in block)]

    header = _header(screen, report)
    room = LINES - screen.height(header) - len(blocks) - 1 - _CLOSING_LINES
    screen.fit([configs, findings, problems, devices, gaps, info, needed, notes], room)

    def draw(block: Sequence[Section]) -> list[RenderableType]:
        return [section.draw(section.shown) for section in block if section.shown]

    parts = [header, *draw([devices])]
    for block in blocks:
        parts += [Text(), *draw(block)]
    unseen = 0 if everything else len(report.findings) - findings.shown
    left_out = [count(unseen, "finding")] if unseen else []
    left_out += [
        count(section.size - section.shown, section.noun, _PLURALS.get(section.noun, ""))
        for section in (problems, gaps, configs, devices, needed, notes)
        if section.shown < section.size
    ]
    closing = _verdict(report, fail_on)
    if left_out:
        closing.append(f" Not shown: {', '.join(left_out)}.")
    text = to_text(console, Group(*parts, Text(), closing))
    if left_out or screen.was_cut:
        # On a line of its own and never wrapped, so that it can be copied.
        command = f"samebits show {report.sweep.id} --all" + f" --server {server}" * bool(server)
        text += f"See it all: {words.one_line(command)}\n"
    return text


def _header(screen: Screen, report: Report) -> RenderableType:
    sweep, ran, request = report.sweep, report.sweep.coverage, report.sweep.request

    def line(label: str, text: str, lines: int, style: str = "bold") -> RenderableType:
        return screen.paragraph(text, lines=lines, label=Text(label, style), indent=9)

    state = str(sweep.state)
    if took := words.took(sweep):
        state += f" {'in' if sweep.state is State.COMPLETE else 'after'} {took}"
    schedule = "" if sweep.schedule == "adhoc" else f", schedule {sweep.schedule}"
    what = words.subject(sweep)
    if ran.cases:
        what += f": {count(ran.workloads, 'workload')}, {count(ran.cases, 'case')},"
        what += f" {count(request.repeats, 'run')} in {'each of ' * (request.processes > 1)}"
        what += count(request.processes, "process", "processes")
    parts = [
        line("sweep", f"{sweep.id}, {words.created(sweep)}, {state}{schedule}", 1),
        line("suites" if request.suites[1:] else "suite", what, 2),
    ]
    if sweep.error:
        parts.append(line("cause", sweep.error, 4, "bold red"))
    return Group(*parts)


def _verdict(report: Report, fail_on: Severity) -> Text:
    sweep, ran = report.sweep, report.sweep.coverage
    failing = sum(finding.severity.rank >= fail_on.rank for finding in report.findings)
    found = f"{count(failing, 'finding') if failing else 'no finding'} at or above {fail_on}"
    if not sweep.state.finished:
        steps = f" {sweep.steps_done:,} of {sweep.steps_total:,}" if sweep.steps_total else ""
        doing = f" ({sweep.phase}{steps})" if sweep.phase else ""
        return Text.assemble(("Not finished:", "bold"), f" the sweep is {sweep.state}{doing}.")
    status = report.exit_status(fail_on)
    if status == 2:
        return Text.assemble(("Rejected:", "bold red"), " nothing was checked.")
    word = {0: ("Passed:", "bold green"), 1: ("Failed:", "bold red")}.get(
        status, ("Incomplete:", "bold magenta")
    )
    if not ran.ok and not failing:
        return Text.assemble(word, " nothing was checked.")
    shortfalls = []
    if broken := sum(getattr(ran, status) for status in _BROKEN):
        shortfalls.append(f"{broken:,} did not finish")
    if declined := ran.refused + ran.unsupported:
        shortfalls.append(f"{declined:,} could not run")
    if sweep.problems:
        shortfalls.append(count(len(sweep.problems), "problem"))
    if sweep.state in (State.CANCELLED, State.FAILED):
        shortfalls.append(f"the sweep {'was ' * (sweep.state is State.CANCELLED)}{sweep.state}")
    but = f"; {', '.join(shortfalls)}" if shortfalls else ""
    return Text.assemble(word, f" {found} in {count(ran.ok, 'ok observation')}{but}.")
