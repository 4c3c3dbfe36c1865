"""The commands that a report suggests, quoted for a shell."""

import shlex


def command(*arguments: str, server: str | None) -> str:
    return shlex.join(["samebits", *arguments, *(["--server", server] if server else [])])


def next_commands(finding_id: str, sweep_id: str, server: str | None) -> list[str]:
    """To explain a finding, to reproduce it, and to waive it."""
    folder = f"repro-{finding_id}"
    return [
        command("explain", finding_id, "--sweep", sweep_id, server=server),
        command("repro", finding_id, "-o", folder, "--sweep", sweep_id, server=server),
        command("waive", finding_id, "--reason", "WHY", "--expires", "30d", server=server),
    ]
