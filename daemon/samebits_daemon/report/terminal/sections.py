"""The parts of the terminal report."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from samebits.records import (
    ConfigSummary,
    Device,
    Finding,
    Observation,
    Report,
    Severity,
    Status,
)
from samebits_daemon.model.findings import NO_VERDICT
from samebits_daemon.model.gaps import DECLINED
from samebits_daemon.model.names import count
from samebits_daemon.report.terminal.screen import Screen, Section
from samebits_daemon.report.words import GAPS, findings_with, hardware, one_line, some_of

T = TypeVar("T")

STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.INFO: "cyan"}
MARGIN = 9  # holds the longest label, and a space
_ID_DIGITS = 16
_INFO_KINDS = 4  # no verdict, and the three mismatches
_DEVICES_BY_NAME = 4
_LONGEST_NAME = 60


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def listing(
    items: Sequence[T], draw: Callable[[T], RenderableType], noun: str, share: int = 1
) -> Section:
    return Section(len(items), lambda shown: Group(*map(draw, items[:shown])), noun, share)


def labelled(screen: Screen, label: str, style: str, text: str, lines: int) -> RenderableType:
    return screen.paragraph(text, lines=lines, label=Text(label, style), indent=MARGIN)


def devices(screen: Screen, report: Report) -> Section:
    reference = report.sweep.reference_device
    by_name = screen.everything or len(report.devices) <= _DEVICES_BY_NAME
    groups = grouped(
        report.devices,
        lambda one: one.id if by_name or one.id == reference else (hardware(one), one.torch),
    )
    groups.sort(key=lambda group: (group[0].id != reference, -len(group)))

    def draw(group: list[Device]) -> RenderableType:
        first = group[0]
        if group[1:]:
            who = f"{len(group):,} on {count(len({one.node for one in group}), 'node')}"
        else:
            compared = first.id == reference and len(report.devices) > 1
            who = first.id + " (reference)" * compared
        label = ("devices" if report.devices[1:] else "device") if group is groups[0] else ""
        return labelled(screen, label, "bold", f"{who}, {hardware(first)}, torch {first.torch}", 2)

    return listing(groups, draw, "kind of device", share=2)


def absent(screen: Screen, report: Report) -> Section:
    """The devices that its schedule expected, all in one item unless everything is shown."""

    def draw(group: Sequence[Device]) -> RenderableType:
        text = some_of((one.id for one in group), 4)
        if not group[1:]:
            text += f", {hardware(group[0])}, last seen on {group[0].node}"
        return labelled(screen, "absent", "bold magenta", text, 2)

    missing = report.sweep.absent
    groups = [(one,) for one in missing] if screen.everything or not missing else [missing]
    screen.was_cut |= bool(missing[4:]) and not screen.everything
    return listing(groups, draw, "")


def _share(part: int, whole: int) -> Text:
    """A dash where nothing was compared, which must not read as agreement."""
    return Text(f"{part:,} of {whole:,}") if whole else Text("-", "dim")


def _config_row(config: ConfigSummary, compare_devices: bool) -> list[Text]:
    def total(field: str) -> int:
        return sum(getattr(vendor, field) for vendor in config.divergence)

    def found(severity: Severity) -> Text:
        number = findings_with(severity, [config])
        return Text(f"{number:,}", STYLES[severity] if number else "dim")

    ran = config.coverage
    gaps = sum(getattr(ran, status) for status in Status if status is not Status.OK)
    row = [_share(ran.ok, ran.planned), Text(f"{gaps:,}", "" if gaps else "dim")]
    row.append(_share(total("runs_differed"), total("runs_compared")))
    if compare_devices:
        row.append(_share(total("devices_differed"), total("devices_compared")))
    return [*row, Text("/").join(found(severity) for severity in STYLES)]


def configs(screen: Screen, report: Report) -> Section:
    summaries = [config for config in report.sweep.configs if config.coverage.planned]
    if not report.sweep.state.finished:
        summaries = []  # their figures are not filled in yet
    compare_devices = len(report.devices) > 1
    headers = ["ok", "gaps", "runs\ndiffered"] + ["differ from\nreference"] * compare_devices

    def draw(shown: int) -> RenderableType:
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("config", overflow="fold")
        for header in headers:
            table.add_column(header, justify="right", overflow="fold")
        wide = screen.console.width >= 80
        table.add_column("errors/\nwarnings/info", justify="right", overflow="fold", no_wrap=wide)
        for config in summaries[:shown]:
            table.add_row(screen.cell(config.name, 39), *_config_row(config, compare_devices))
        return table

    return Section(len(summaries), draw, "config", share=4)


def _worst(findings: Sequence[Finding]) -> Finding:
    return max(findings, key=lambda one: (one.error_units or 0, one.max_abs or 0))


def finding_groups(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Worst first, then new ones first. Kinds alternate, so that none fills the screen."""
    groups = grouped(findings, lambda f: (f.severity, f.new, f.kind, f.suite, f.workload))
    turns = [
        ((-group[0].severity.rank, not group[0].new, turn), group)
        for alike in grouped(groups, lambda g: (g[0].severity, g[0].new, g[0].kind))
        for turn, group in enumerate(alike)
    ]
    return [group for _, group in sorted(turns, key=lambda entry: entry[0])]


def in_full(screen: Screen, findings: Iterable[Finding]) -> Iterator[RenderableType]:
    for one in findings:
        yield screen.paragraph(f"{one.id} {one.message}", lines=8, label=Text("  - "))


def findings(screen: Screen, groups: Sequence[list[Finding]]) -> Section:
    def draw_group(group: list[Finding]) -> RenderableType:
        first = _worst(group)
        title = f"{first.kind}: {screen.cell(first.workload, _LONGEST_NAME)}"
        if group[1:]:
            title += f" ({'' if screen.everything else 'worst of '}{len(group):,} findings)"
        # In the label, where they are never cut or wrapped.
        label = Text.assemble(
            (first.severity.ljust(MARGIN), STYLES[first.severity]),
            "" if screen.everything else f"{one_line(first.id)[:_ID_DIGITS]} ",
            ("new " * first.new, "bold magenta"),
        )
        heading = screen.paragraph(title, lines=3, label=label, style="bold")
        if screen.everything:
            return Group(heading, *in_full(screen, group))
        return Group(heading, screen.paragraph(first.message, lines=8, label=Text("  ")))

    def draw(shown: int) -> RenderableType:
        parts = [draw_group(group) for group in groups[:shown]]
        if groups[shown:]:
            others = some_of((group[0].workload for group in groups[shown:]), 3)
            parts.append(labelled(screen, "more in", "bold", others, 1))
        return Group(*parts)

    return Section(len(groups), draw, "finding", share=3)


def info(screen: Screen, findings: Sequence[Finding]) -> Section:
    """One line for each kind, all in one item."""

    def summary(one: Finding) -> str:
        return NO_VERDICT if one.undecided else f"{one.kind} within rounding"

    def line(group: list[Finding]) -> RenderableType:
        what = summary(group[0])
        names = {one.workload for one in group}
        where = count(len(names), "workload") if len(names) > 1 else group[0].workload
        text = f"{what}: {count(len(group), 'finding')} in {where}"
        if new := sum(one.new for one in group):
            text += f", {new:,} new"
        return labelled(screen, "info", STYLES[Severity.INFO], text, 1)

    kinds = grouped(findings, summary)
    return Section(min(len(kinds), 1), lambda _: Group(*map(line, kinds[:_INFO_KINDS])), "")


def forms(screen: Screen, findings: Sequence[Finding]) -> Section:
    """The worst of each workload's form, among findings that are otherwise only counted."""
    groups = grouped((f for f in findings if f.variant), lambda f: (f.suite, f.workload, f.variant))

    def draw(one: Finding) -> RenderableType:
        size = f"up to {one.max_abs or 0:.2g}, "
        size += NO_VERDICT if one.undecided else f"{one.error_units or 0:.2g} error units"
        text = f"{screen.cell(one.workload, _LONGEST_NAME)}, {one.variant}: {size}"
        label = Text.assemble(
            ("form".ljust(MARGIN), STYLES[Severity.INFO]), f"{one_line(one.id)[:_ID_DIGITS]} "
        )
        return screen.paragraph(text, lines=3, label=label)

    worst = sorted(map(_worst, groups), key=lambda one: -(one.error_units or 0))
    return listing(worst, draw, "form", share=3)


def tolerances(screen: Screen, report: Report) -> Section:
    """The `nondet_tol` that the gradchecks needed. If theirs was enough, no finding shows it."""
    lines = [
        f"{config.name}, {vendor.vendor}, {dtype}: backward passes differed by up to {needed:.2g}"
        for config in report.sweep.configs
        if config.flags.get("nondet_tol")
        for vendor in config.divergence
        for dtype, needed in vendor.nondet_tol.items()
    ]
    return listing(lines, lambda text: labelled(screen, "needed", "cyan", text, 2), "tolerance")


def gaps(screen: Screen, observations: Iterable[Observation]) -> Section:
    groups = grouped(observations, lambda one: (one.status, one.reason))
    groups.sort(key=lambda group: (group[0].status in DECLINED, -len(group)))

    def draw(group: list[Observation]) -> RenderableType:
        status, reason = group[0].status, group[0].reason
        names = some_of((one.workload for one in group), 2)
        text = f"{len(group):,} {GAPS[status]} in {names}" + (f": {reason}" if reason else "")
        style = "bold" if status in DECLINED else "bold magenta"
        return Group(
            labelled(screen, "gap", style, text, 3),
            *(
                screen.paragraph(_where(one), lines=1, label=Text("  - "))
                for one in (group if screen.everything else ())
            ),
        )

    return listing(groups, draw, "cause of gaps")


def _where(gap: Observation) -> str:
    sample = f" sample {gap.sample}" if gap.sample else ""
    return f"{gap.workload}{sample} {gap.check} in {gap.dtype} under {gap.config} on {gap.device}"


def problems(screen: Screen, texts: Sequence[str]) -> Section:
    def draw(text: str) -> RenderableType:
        return labelled(screen, "problem", "bold magenta", text, 3)

    return listing(texts, draw, "problem")


def notes(screen: Screen, texts: Sequence[str]) -> Section:
    return listing(texts, lambda text: labelled(screen, "note", "dim", text, 2), "note")


def figures(screen: Screen, label: str, texts: Sequence[str]) -> Section:
    return listing(
        texts, lambda text: labelled(screen, label, "cyan", text, 3), f"figure of {label}"
    )
