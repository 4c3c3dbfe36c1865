"""The table of flags and the presets, for `samebits flags` and for the manual."""

from rich.console import Console, Group
from rich.text import Text

from samebits_daemon.model.configs import PRESETS
from samebits_daemon.model.flags.flag import Flag, Flags
from samebits_daemon.model.flags.values import FLAGS, spell
from samebits_daemon.report.json import document
from samebits_daemon.report.terminal.screen import Screen, to_text


def _where(flag: Flag) -> str:
    vendors = ", ".join(flag.vendors) or "all"
    able = f" with {flag.feature}" if flag.feature else ""
    return vendors + able + (f", under {flag.needs}" if flag.needs else "")


def _spelt(flags: Flags) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in flags.items()) or "torch's own"


def flags_document() -> str:
    shown = (
        "name",
        "values",
        "choices",
        "vendors",
        "feature",
        "needs",
        "help",
        "set_by",
        "read_by",
    )
    flags = [
        {field: getattr(flag, field) for field in shown} | {"type": flag.type.__name__}
        for flag in FLAGS.values()
    ]
    return document(flags=flags, presets=PRESETS)


def flags_text(console: Console) -> str:
    screen = Screen(console, everything=True)
    parts = []
    for flag in FLAGS.values():
        title = Text.assemble((flag.name, "bold"), f"  {flag.values} ({_where(flag)})")
        reading = f"; read back by {flag.read_by}" if flag.read_by else ""
        about = f"{flag.help} Set by {flag.set_by}{reading}.".replace("`", "")
        parts.append(Group(title, screen.paragraph(about, lines=1, label=Text(""), indent=4)))
    presets = [
        screen.paragraph(_spelt(flags), lines=1, label=Text(name, "bold"), indent=24)
        for name, flags in PRESETS.items()
    ]
    return to_text(console, Group(*parts, Text(), Text("Presets", "bold underline"), *presets))


def flags_markdown() -> str:
    """The tables at the end of docs/reference/flags.md."""
    lines = ["## Presets", "", "| Config | Flags |", "|---|---|"]
    lines += [f"| `{name}` | {_spelt(flags)} |" for name, flags in PRESETS.items()]
    lines += [
        "",
        "## All flags",
        "",
        "| Flag | Values | Applies to | Meaning | Set by | Read back by |",
    ]
    lines.append("|---" * 6 + "|")
    for flag in FLAGS.values():
        values = flag.values.removeprefix("one of ")
        cells = (f"`{flag.name}`", values, _where(flag), flag.help, flag.set_by, flag.read_by)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
