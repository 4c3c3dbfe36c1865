"""The suspect devices, and which devices agree with which."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits.records import Agreement, Report, Severity, Suspect
from samebits_daemon.model.names import count
from samebits_daemon.report.terminal.screen import Screen, Section, to_text
from samebits_daemon.report.terminal.sections import MARGIN, STYLES, grouped
from samebits_daemon.report.words import some_of

_FINDINGS_SHOWN = 3  # for each device
_NAMES, _CLASSES = 3, 4


def suspects_text(console: Console, suspects: Sequence[Suspect], *, everything: bool) -> str:
    screen = Screen(console, everything=True)

    def draw(own: list[Suspect]) -> Iterator[RenderableType]:
        waived = sum(bool(each.finding.waiver) for each in own)
        since = min(each.since for each in own).astimezone()
        title = f"{own[0].device}, since {since:%Y-%m-%d %H:%M}: {count(len(own), 'finding')}"
        title += f", {waived:,} waived" * bool(waived)
        label = Text("waived") if waived == len(own) else Text("suspect", STYLES[Severity.ERROR])
        yield screen.paragraph(title, lines=1, label=label, indent=MARGIN, style="bold")
        own.sort(key=lambda each: (bool(each.finding.waiver), not each.finding.persistence))
        shown = own if everything else own[:_FINDINGS_SHOWN]
        for each in shown:
            finding = each.finding
            where = f"finding {finding.id} of sweep {each.sweep}"
            where += f", under waiver {finding.waiver}" * bool(finding.waiver)
            yield screen.paragraph(finding.message, lines=1, label=Text("  - "))
            yield screen.paragraph(where, lines=1, indent=4, style="dim")
        if rest := own[len(shown) :]:
            names = some_of((each.finding.workload for each in rest), _NAMES)
            yield screen.paragraph(f"{len(rest):,} more, in {names}: see --all", lines=1, indent=4)

    by_device = grouped(suspects, lambda each: each.device)
    return "\n".join(to_text(console, Group(*draw(own))) for own in by_device)


def agreement(screen: Screen, report: Report) -> Section:
    """One item for all the configs under which the devices fall into the same classes."""
    configs = [config for config in report.sweep.configs if config.agreement]
    alike = grouped(configs, lambda config: tuple(each.devices for each in config.agreement))
    everyone = len(report.devices)

    def names(each: Agreement) -> str:
        if len(each.devices) == everyone:
            return f"all {everyone:,} devices"
        return some_of(each.devices, everyone if screen.everything else _NAMES)

    def line(index: int) -> RenderableType:
        classes = alike[index][0].agreement
        parts = []
        for place, each in enumerate(classes if screen.everything else classes[:_CLASSES]):
            compared = sum(config.agreement[place].compared for config in alike[index])
            evidence = f"agree in {count(compared, 'check')}" if each.devices[1:] else "is alone"
            parts.append(f"{names(each)} {evidence}")
        if unshown := len(classes) - len(parts):
            parts.append(f"{count(unshown, 'more group')}")
        if uncompared := everyone - sum(len(each.devices) for each in classes):
            parts.append(f"{count(uncompared, 'device')} not compared")
        under = some_of((config.name for config in alike[index]), _NAMES)
        label = Text("bits" if index == 0 else "", "bold")
        text = f"under {under}: {'; '.join(parts)}"
        return screen.paragraph(text, lines=3, label=label, indent=MARGIN)

    return Section(len(alike), lambda shown: Group(*map(line, range(shown))), "agreement")
