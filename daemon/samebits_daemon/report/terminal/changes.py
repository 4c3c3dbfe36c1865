"""The parts of the terminal report that look beyond one sweep: waivers, and a diff."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from samebits.records import Change, Diff, Finding, Severity, Uncompared, Waiver
from samebits_daemon.model.findings import RACES
from samebits_daemon.model.names import count
from samebits_daemon.report.terminal import sections
from samebits_daemon.report.terminal.screen import Screen, Section
from samebits_daemon.report.terminal.sections import grouped, in_full, labelled, listing
from samebits_daemon.report.words import moment, some_of


def finding_sections(
    screen: Screen, findings: Sequence[Finding], waivers: Iterable[Waiver], fail_on: Severity
) -> tuple[Section, Section, Section]:
    """Three sections: findings shown in full, findings only counted, and waived findings."""
    lowest = Severity.INFO if screen.everything or fail_on is Severity.INFO else Severity.WARNING
    unwaived = [each for each in findings if not each.waiver]
    groups = sections.finding_groups(f for f in unwaived if f.severity.rank >= lowest.rank)
    return (
        sections.findings(screen, groups),
        sections.info(screen, [each for each in unwaived if each.severity.rank < lowest.rank]),
        _waived(screen, [each for each in findings if each.waiver], waivers),
    )


def _waived(screen: Screen, findings: Sequence[Finding], waivers: Iterable[Waiver]) -> Section:
    by_id = {waiver.id: waiver for waiver in waivers}

    def draw(group: list[Finding]) -> RenderableType:
        names = some_of((each.workload for each in group), 2)
        text = f"{count(len(group), 'finding')} in {names}, by {group[0].waiver}"
        if waiver := by_id.get(group[0].waiver):
            text += f" until {moment(waiver.expires_at)}: {waiver.reason}"
        each = in_full(screen, group) if screen.everything else ()
        return Group(labelled(screen, "waived", "bold", text, 3), *each)

    return listing(grouped(findings, lambda each: each.waiver), draw, "waiver")


def compared(diff: Diff) -> str:
    """In words, how many observations drifted, or that nothing was compared."""
    if not diff.compared:
        return "nothing was compared"
    return f"{len(diff.changed):,} of {count(diff.compared, 'observation')} drifted"


def baseline_sections(screen: Screen, diff: Diff | None) -> list[Section]:
    """The report's lines about its baseline. Drift is listed with the other findings."""
    if diff is None:
        return []

    def heading(text: str) -> RenderableType:
        return labelled(screen, "baseline", "bold", text, 2)

    text = f"{diff.before}: {compared(diff)}"
    if diff.new:
        text += f"; it lacks {count(len(diff.new), 'finding')}, in {_names(diff.new)}"
    return [listing([text], heading, ""), *context_sections(screen, diff)]


def context_sections(screen: Screen, diff: Diff) -> list[Section]:
    """What changed in the environment, what went away, and what could not be compared."""

    def change(one: Change) -> RenderableType:
        text = f"{one.name}: {one.before or '(none)'} -> {one.after or '(none)'}"
        if one.devices:
            most = len(one.devices) if screen.everything else 1
            text += f", on {some_of(one.devices, most)}"
        return labelled(screen, "changed", "bold", text, 2)

    def gone(findings: Sequence[Finding]) -> RenderableType:
        text = f"{count(len(findings), 'finding')} in {_names(findings)}"
        if any(each.kind in RACES for each in findings):
            text += "; a race may merely not have shown"
        each = in_full(screen, findings) if screen.everything else ()
        return Group(labelled(screen, "gone", "bold green", text, 2), *each)

    def uncompared(one: Uncompared) -> RenderableType:
        def some(names: Sequence[str]) -> str:
            return some_of(names, len(names) if screen.everything else 2)

        text = f"{one.count:,}: {one.reason}" if one.count else one.reason
        if one.workloads:
            text += f" ({some(one.workloads)}; {some(one.configs)}; {some(one.devices)})"
        label = Text("uncompared ", "bold magenta" if one.broken else "bold")
        return screen.paragraph(text, lines=3, label=label)

    return [
        listing(diff.environment, change, "change", share=2),
        listing([diff.gone] if diff.gone else [], gone, ""),
        listing(diff.uncompared, uncompared, "reason for not comparing"),
    ]


def _names(findings: Iterable[Finding]) -> str:
    return some_of((f"{each.workload} ({each.kind})" for each in findings), 2)
