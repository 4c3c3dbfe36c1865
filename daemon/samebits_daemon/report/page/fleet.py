"""The parts of the page that need no script: configs, devices, their agreement, and the diff."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from samebits.records import Agreement, ConfigSummary, Device, Diff, Report
from samebits_daemon.model.flags.values import spell
from samebits_daemon.model.names import count
from samebits_daemon.report.commands import sweep_notes
from samebits_daemon.report.markup import Content, tag
from samebits_daemon.report.page.frame import section, table
from samebits_daemon.report.terminal.sections import grouped
from samebits_daemon.report.words import hardware, some_of

_BY_NAME = 6
_GROUPS_SHOWN = 12


def _names(ids: Sequence[str]) -> Element:
    """A long list is folded away, and the browser's own search still finds what it holds."""
    names = tag("div.names", (tag("code", name) for name in ids))
    if not ids[_BY_NAME:]:
        return names
    return tag("details", tag("summary", count(len(ids), "device")), names)


def _share(part: int, whole: int) -> Content:
    return f"{part:,} of {whole:,}" if whole else tag("span.faint", "not compared")


def configs(report: Report) -> Element | None:
    def row(config: ConfigSummary) -> list[Content]:
        def share(what: str) -> Content:
            differed, compared = (
                sum(getattr(vendor, f"{what}_{field}") for vendor in config.divergence)
                for field in ("differed", "compared")
            )
            return _share(differed, compared)

        flags = ", ".join(f"{name}={spell(value)}" for name, value in config.flags.items())
        return [
            tag("strong", config.name),
            tag("code", flags) if flags else tag("span.faint", "torch's own"),
            f"{config.coverage.ok:,} of {config.coverage.planned:,}",
            share("runs"),
            share("devices"),
        ]

    rows = [row(config) for config in report.sweep.configs if config.coverage.planned]
    if not rows or not report.sweep.state.finished:
        return None
    header = ["Config", "Flags", "Observations ok", "Whose runs differed", "Unlike the reference"]
    return section("configs", "Configs", table(header, rows, numbers=range(2, 5)))


def agreement(report: Report) -> Element | None:
    if not report.devices[1:] or not report.sweep.state.finished:
        return None
    devices = {device.id: device for device in report.devices}

    def agreeing_group(group: Agreement) -> Element:
        models = some_of((hardware(devices[one]) for one in group.devices if one in devices), 3)
        if not group.compared:
            kind, claim = "is-declined", "Not compared"
        elif group.devices[1:]:
            kind, claim = "is-clean", f"= {len(group.devices):,} devices gave the same bits"
        else:
            kind, claim = "is-rounding", "\N{NOT EQUAL TO} Agrees with no other"
        basis = f", over {count(group.compared, 'check')}" * bool(group.compared)
        about = tag("p.caption", models + basis)
        return tag(f"div.agreeing-group.{kind}", tag("strong", claim), _names(group.devices), about)

    def row(alike: list[ConfigSummary]) -> Element:
        groups = list(alike[0].agreement)
        placed = {one for group in groups for one in group.devices}
        if left_out := tuple(one for one in devices if one not in placed):
            groups.append(Agreement(devices=left_out))
        agreeing_groups = [agreeing_group(group) for group in groups]
        shown = tag("div.agreeing-groups", agreeing_groups[:_GROUPS_SHOWN])
        rest = agreeing_groups[_GROUPS_SHOWN:]
        summary = tag("summary", count(len(rest), "more group"))
        more = tag("details", summary, tag("div.agreeing-groups", rest)) if rest else None
        names = tag("h3", (tag("span", config.name) for config in alike))
        return tag("div.agreement", names, tag("div", shown, more))

    rows = map(row, grouped(report.sweep.configs, lambda config: config.agreement))
    lead = "Devices in one box gave the same bits wherever their runs were steady."
    return section("agreement", "Which devices agree", tag("div.card", rows), lead=lead)


def devices(report: Report, server: str | None) -> Element | None:
    def rows(found: Sequence[Device], remark: str = "") -> list[list[Content]]:
        kinds = grouped(found, lambda one: (one.peer_group, hardware(one), one.torch, one.driver))
        return [
            [
                [_names([one.id for one in group]), tag("strong.is-broken", remark)],
                some_of((one.node for one in group), 3),
                hardware(group[0]),
                group[0].torch,
                group[0].driver,
            ]
            for group in kinds
        ]

    listed = rows(report.devices) + rows(report.sweep.absent, "absent: not swept")
    notes = tag("ul.notes", (tag("li", note) for note in sweep_notes(report.sweep, server)))
    if not listed and not len(notes):
        return None
    header = ["Peers", "Nodes", "Model", "torch", "Driver"]
    return section("devices", "Devices", table(header, listed), notes)


def baseline(diff: Diff | None) -> Element | None:
    if diff is None:
        return None
    lead = f"Against sweep {diff.before}: "
    if diff.compared:
        lead += f"{count(diff.compared, 'observation')} compared on the same frozen inputs."
    else:
        lead += "nothing could be compared."
    lists = [
        tag("div", tag("h3", f"{title}: {len(found):,}"), tag("div", id=f"diff-{change}"))
        for change, title, found in (
            ("changed", "Results that changed", diff.changed),
            ("new", "Other findings that the baseline lacks", diff.new),
            ("gone", "Findings that went away", diff.gone),
        )
    ]
    parts: list[Content] = [lists]
    if diff.environment:
        changes: list[list[Content]] = [
            [tag("strong", one.name), one.before, one.after, _names(one.devices)]
            for one in diff.environment
        ]
        header = ["What", "Before", "After", "Devices"]
        parts += [tag("h3", "What changed in the environment"), table(header, changes)]
    if diff.uncompared:
        left: list[list[Content]] = [
            [
                one.reason,
                *(some_of(names, 4) for names in (one.workloads, one.configs, one.devices)),
                f"{one.count:,}",
            ]
            for one in diff.uncompared
        ]
        header = ["Why", "Workloads", "Configs", "Devices", "Observations"]
        parts += [tag("h3", "Not compared"), table(header, left, numbers=range(4, 5))]
    return section("baseline", "Since the baseline", parts, lead=lead)
