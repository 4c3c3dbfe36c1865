"""The commands that a report suggests. Each is quoted for a shell, and works as printed."""

import shlex
from collections.abc import Iterable, Sequence

from samebits.records import Sweep


def command(*arguments: str, server: str | None = None) -> str:
    """With `server`, the command goes through that daemon."""
    return shlex.join(["samebits", *arguments, *fleet_options(server=server)])


def fleet_options(
    *, server: str | None = None, ray: str | None = None, pythons: Iterable[str] = ()
) -> list[str]:
    """The options that tell a command where to run. A daemon has its own cluster and Pythons."""
    if server:
        return ["--server", server]
    options = ["--ray", ray] if ray else []
    return options + [word for python in pythons for word in ("--python", python)]


def rerun_options(sweep: Sweep, server: str | None) -> list[str]:
    """The options that a command needs to reach the devices of this sweep again."""
    pythons = (f"{name}={path}" for name, path in sweep.interpreters.items())
    return fleet_options(server=server, ray=sweep.ray, pythons=pythons)


def rerun_commands(finding_id: str, sweep_id: str, options: Sequence[str]) -> list[str]:
    """The commands that explain a finding and write its reproducer."""
    return [
        command("explain", finding_id, "--sweep", sweep_id, *options),
        command("repro", finding_id, "-o", f"repro-{finding_id}", "--sweep", sweep_id, *options),
    ]


def next_commands(finding_id: str, sweep: Sweep, server: str | None, reason: str = "") -> list[str]:
    """The commands that explain a finding, write its reproducer and waive it.

    The last is refused until the reader gives the reason. A placeholder would be recorded as one.
    """
    return [
        *rerun_commands(finding_id, sweep.id, rerun_options(sweep, server)),
        command("waive", finding_id, "--reason", reason, "--expires", "30d", server=server),
    ]


def sweep_notes(sweep: Sweep, server: str | None) -> list[str]:
    """A stored note can suggest a command, but cannot know the address of the reader's daemon."""
    plain, addressed = command("suspects"), command("suspects", server=server)
    return [note.replace(f"`{plain}`", f"`{addressed}`") for note in sweep.notes]
