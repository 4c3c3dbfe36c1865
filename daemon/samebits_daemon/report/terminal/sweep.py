"""The report for people: one screen, or everything."""

from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits.records import Report, Severity, State
from samebits_daemon.model.gaps import gap_counts
from samebits_daemon.model.names import count
from samebits_daemon.report import words
from samebits_daemon.report.commands import command, sweep_notes
from samebits_daemon.report.terminal import changes, sections
from samebits_daemon.report.terminal.screen import CLOSING_LINES, LINES, Screen, drawn
from samebits_daemon.report.terminal.suspects import agreement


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
    findings, info, waived = changes.finding_sections(
        screen, report.findings, report.waivers, fail_on
    )
    is_listed = everything or fail_on is Severity.INFO
    counted = [f for f in report.findings if f.severity is Severity.INFO and not f.waiver]
    forms = sections.forms(screen, [] if is_listed else counted)
    devices = sections.devices(screen, report)
    absent = sections.absent(screen, report)
    baseline = changes.baseline_sections(screen, report.diff)
    configs = sections.configs(screen, report)
    agreeing = agreement(screen, report)
    needed = sections.tolerances(screen, report)
    soak = sections.figures(screen, "soak", words.soak_totals(report.sweep))
    errors = sections.figures(screen, "accuracy", words.error_sizes(report.sweep))
    gaps = sections.gaps(screen, report.gaps)
    problems = sections.problems(screen, report.sweep.problems)
    notes = sections.notes(screen, sweep_notes(report.sweep, server))
    blocks = [
        [configs, agreeing],
        baseline,
        [findings],
        [soak, errors, info, forms, waived, needed, gaps, problems, notes],
    ]
    blocks = [block for block in blocks if any(section.size for section in block)]

    header = _header(screen, report)
    room = LINES - screen.height(header) - len(blocks) - 1 - CLOSING_LINES
    lesser = [agreeing, info, forms, waived, needed, notes]
    screen.fit(
        [configs, findings, problems, soak, absent, devices, *baseline, gaps, *lesser], room, errors
    )

    parts = [header, *drawn([devices, absent])]
    for block in blocks:
        parts += [Text(), *drawn(block)] if drawn(block) else []
    unseen = 0 if everything else len(report.findings) - findings.shown - forms.shown
    others = (
        problems,
        gaps,
        configs,
        devices,
        *baseline,
        agreeing,
        waived,
        needed,
        notes,
        soak,
        errors,
    )
    closing = _verdict(report, fail_on)
    show_all = command("show", report.sweep.id, "--all", server=server)
    return screen.close(parts, closing, unseen, others, show_all)


def _header(screen: Screen, report: Report) -> RenderableType:
    sweep, ran, request = report.sweep, report.sweep.coverage, report.sweep.request

    def line(label: str, text: str, lines: int, style: str = "bold") -> RenderableType:
        return sections.labelled(screen, label, style, text, lines)

    # Not "complete", which would stand above the verdict "Incomplete" if a workload raised.
    state = "finished" if sweep.state is State.COMPLETE else str(sweep.state)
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
    failing, found = words.at_or_above(report.findings, fail_on)
    if not sweep.state.finished:
        steps = f" {sweep.steps_done:,} of {sweep.steps_total:,}" if sweep.steps_total else ""
        doing = f" ({sweep.phase}{steps})" if sweep.phase else ""
        return Text.assemble(("Not finished:", "bold"), f" the sweep is {sweep.state}{doing}.")
    status = report.exit_status(fail_on)
    if status == 2:
        return Text.assemble(("Rejected:", "bold red"), " nothing was checked.")
    word = words.OUTCOMES[status]
    if not ran.ok and not failing:
        return Text.assemble(word, " nothing was checked.")
    caveats = words.waived(report.findings)
    ways = words.gaps(ran)
    caveats += [count(sum(gap_counts(ran)), "gap")] if ways[2:] else ways
    caveats += words.left_out(sweep)
    if sweep.problems:
        caveats.append(count(len(sweep.problems), "problem"))
    if sweep.state in (State.CANCELLED, State.FAILED):
        caveats.append(f"the sweep {'was ' * (sweep.state is State.CANCELLED)}{sweep.state}")
    but = f"; {', '.join(caveats)}" if caveats else ""
    return Text.assemble(word, f" {found} in {count(ran.ok, 'ok observation')}{but}.")
