"""`samebits gate record` and `samebits gate check`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from samebits.errors import InvalidRequestError, SamebitsError
from samebits.records import SweepRequest
from samebits_daemon.cli import STARTED, options
from samebits_daemon.cli.streams import complain, emit
from samebits_daemon.local import extras

if TYPE_CHECKING:
    from samebits_daemon.gate.verdicts import NodeVerdict

_FORMS = ("text", "nagios", "npd")
_devices = click.option(
    "--device",
    "devices",
    metavar="GLOB",
    multiple=True,
    help="Only devices that match. Default: the GPUs, or the CPU if there is none.",
)


@click.group(short_help="Check one node against a healthy node's results.")
def gate() -> None:
    """Check one node against a healthy node's results: before a job, or after a repair."""


@gate.command(short_help="Record this node's results as the right ones.")
@click.argument("suites", metavar="[SUITE | CAPTURE]...", nargs=-1)
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The golden folder.")
@click.option("--match", metavar="GLOB", multiple=True, help="Only workloads whose name matches.")
@click.option("--dtype", "dtypes", metavar="NAME", multiple=True, help="Only this dtype.")
@click.option(
    "--check",
    "checks",
    type=click.Choice(["forward", "backward"], case_sensitive=False),
    multiple=True,
    help="Only this check.",
)
@_devices
@click.option("--repeats", metavar="N", default=3, show_default=True, help="Runs in each process.")
@click.option("--processes", metavar="N", default=3, show_default=True, help="Fresh processes.")
@options.as_json
def record(folder: str, as_json: bool, **fields: Any) -> int:
    """Record this node's results as the right ones. By default: the suites card and quick.

    Only cases whose runs all agree are kept. Record on one node of each kind, into one folder.
    Exits 1, and writes nothing, if this node shows a fault.
    """
    extras.require("runner")
    from samebits_daemon.cli.interrupts import raise_on_signal
    from samebits_daemon.cli.progress import progress
    from samebits_daemon.gate import record as recording
    from samebits_daemon.gate.golden import GoldenFolder
    from samebits_daemon.report.gate import recorded_text
    from samebits_daemon.report.json import document

    golden = GoldenFolder(_writable(folder))
    try:
        with raise_on_signal(), progress() as on_change:
            kinds = recording.record(golden, SweepRequest(**fields), on_change)
    except recording.UnhealthyError as error:
        complain(f"nothing was recorded, since this node may be faulty: {error}")
        return 1
    emit(document(kinds=kinds) if as_json else recorded_text(kinds))
    return 0


def _writable(folder: str) -> Path:
    """Refuses a bad path before the sweep, and creates nothing."""
    path = Path(os.path.expanduser(folder))  # noqa: PTH111  (Path's raises on an unknown user)
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if not (folder and nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InvalidRequestError(f"-o {folder!r} is not a folder that you can write or create")
    return path


class _CheckCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The usual status of bad usage, 2, would mean CRITICAL to Nagios."""
        asked = re.search(r"(?i)--format[ =](nagios|npd)\b", " ".join(args))
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not asked:
                raise
            ctx.exit(_present(_unknown(error.format_message()), asked[1].lower()))


def _budget(context: click.Context, option: click.Parameter, text: str) -> float:
    if not (seconds := options.duration(context, option, text)):
        raise click.BadParameter("it must be above 0.", param=option)
    return seconds


@gate.command(cls=_CheckCommand, short_help="Check this node's devices against a golden folder.")
@click.argument("folder", metavar="GOLDEN")
@click.option(
    "--budget",
    metavar="DURATION",
    default="45s",
    show_default=True,
    callback=_budget,
    help="End within this time, even if a device hangs.",
)
@_devices
@click.option(
    "--format",
    "form",
    type=click.Choice(_FORMS, case_sensitive=False),
    default="text",
    show_default=True,
    help="Print and exit as a plug-in of Nagios or of node-problem-detector.",
)
@click.option("--textfile", metavar="FILE", help="Also write metrics for node_exporter.")
@options.as_json
def check(
    folder: str,
    budget: float,
    devices: tuple[str, ...],
    form: str,
    textfile: str | None,
    as_json: bool,
) -> int:
    """Check all of this node's devices at once against a golden folder.

    \b
    Verdict   text  nagios  npd
    healthy   0     0       0
    faulty    1     2       1
    unknown   3     3       2
    """
    try:
        extras.require("runner")
    except InvalidRequestError as error:
        return _present(_unknown(str(error)), form, as_json, textfile)
    from samebits_daemon.gate.check import NodeCheck
    from samebits_daemon.gate.golden import GoldenFolder

    checking = NodeCheck(GoldenFolder(Path(folder)), devices)
    status = _present(checking.run(STARTED, budget), form, as_json, textfile)
    if checking.is_stuck:  # the agent's janitor ends the runners and removes their files
        os._exit(status)
    return status


def _unknown(why: str) -> "NodeVerdict":
    from samebits_daemon.gate.verdicts import NodeVerdict

    return NodeVerdict(problems=(why,))


def _present(
    node: "NodeVerdict", form: str, as_json: bool = False, textfile: str | None = None
) -> int:
    """The status is the verdict's, even if it could not be printed or written."""
    from samebits_daemon.cli.exports import write_file
    from samebits_daemon.report.gate import exit_status, metrics_text, verdict_text
    from samebits_daemon.report.json import document

    try:
        emit(document(verdict=node.verdict, **vars(node)) if as_json else verdict_text(node, form))
    except SamebitsError as error:
        complain(str(error))
    if textfile is not None:
        write_file("textfile", textfile, metrics_text(node))
    return exit_status(node, form)
