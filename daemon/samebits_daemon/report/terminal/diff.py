"""`samebits diff` for people: one screen, or everything."""

from collections.abc import Iterable
from dataclasses import replace

from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits.records import Diff, Severity, Sweep, Waiver
from samebits_daemon.model.names import count
from samebits_daemon.report import words
from samebits_daemon.report.commands import command
from samebits_daemon.report.terminal import changes
from samebits_daemon.report.terminal.screen import CLOSING_LINES, LINES, Screen, drawn
from samebits_daemon.report.terminal.sections import labelled


def diff_text(
    diff: Diff,
    sweeps: tuple[Sweep, Sweep],
    waivers: Iterable[Waiver],
    console: Console,
    *,
    fail_on: Severity = Severity.ERROR,
    everything: bool = False,
    server: str | None = None,
) -> str:
    screen = Screen(console, everything=everything)
    # Here "new" means new since the earlier sweep, whatever a schedule has reported.
    found = [replace(each, new=False) for each in diff.changed]
    found += [replace(each, new=True) for each in diff.new]
    findings, info, waived = changes.finding_sections(screen, found, waivers, fail_on)
    environment, gone, uncompared = changes.context_sections(screen, diff)
    blocks = [[findings], [info, waived, gone, uncompared]]
    blocks = [block for block in blocks if any(section.size for section in block)]

    def line(label: str, sweep: Sweep) -> RenderableType:
        text = f"{sweep.id}, {words.created(sweep)}, {sweep.state}, {words.subject(sweep)}"
        return labelled(screen, label, "bold", text, 1)

    header = Group(*map(line, ("before", "after"), sweeps))
    room = LINES - screen.height(header) - len(blocks) - 1 - CLOSING_LINES
    others = [environment, uncompared, gone, info, waived]
    screen.fit([findings, *others], room)
    parts = [header, *drawn([environment])]
    for block in blocks:
        parts += [Text(), *drawn(block)]
    unseen = 0 if everything else len(found) + len(diff.gone) - findings.shown
    show_all = command("diff", diff.before, diff.after, "--all", server=server)
    return screen.close(parts, _verdict(diff, fail_on), unseen, others, show_all)


def _verdict(diff: Diff, fail_on: Severity) -> Text:
    found = (*diff.changed, *diff.new)
    parts = [changes.compared(diff)]
    if diff.compared or diff.new or diff.gone:
        parts.append(f"{count(len(diff.new), 'new finding')}, {len(diff.gone):,} gone")
    if found:
        parts.append(words.at_or_above(found, fail_on)[1])
    parts += words.waived(found)
    if diff.compared and (left := sum(each.count for each in diff.uncompared)):
        parts.append(f"{left:,} uncompared")
    return Text.assemble(words.OUTCOMES[diff.exit_status(fail_on)], f" {'; '.join(parts)}.")
