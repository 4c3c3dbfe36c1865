"""The list of commands. `invoke` turns click's errors into samebits' own."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import click

from samebits.errors import InvalidRequestError
from samebits_daemon.cli.commands.baselines import baseline, diff
from samebits_daemon.cli.commands.capture import capture
from samebits_daemon.cli.commands.devices import devices
from samebits_daemon.cli.commands.doctor import doctor
from samebits_daemon.cli.commands.explain import explain
from samebits_daemon.cli.commands.flags import flags
from samebits_daemon.cli.commands.gate import gate
from samebits_daemon.cli.commands.prune import prune
from samebits_daemon.cli.commands.repro import repro
from samebits_daemon.cli.commands.run import run
from samebits_daemon.cli.commands.schedules import schedules, trigger
from samebits_daemon.cli.commands.serve import serve
from samebits_daemon.cli.commands.suspects import suspects
from samebits_daemon.cli.commands.sweeps import cancel, show, sweeps
from samebits_daemon.cli.commands.tolerances import tolerances
from samebits_daemon.cli.commands.trace import record, trace
from samebits_daemon.cli.commands.waive import waive
from samebits_daemon.local import extras


def _with_extra_required(extra: str, command: click.Command) -> click.Command:
    """A copy of the command that needs the extra to run, but not to show its help."""

    def callback(**options: Any) -> Any:
        extras.require(extra)
        assert command.callback is not None
        return command.callback(**options)

    guarded = copy.copy(command)
    guarded.callback = callback
    return guarded


@click.group(
    commands=[
        trace,
        record,
        capture,
        run,
        show,
        sweeps,
        cancel,
        schedules,
        trigger,
        diff,
        baseline,
        waive,
        suspects,
        gate,
        explain,
        repro,
        tolerances,
        devices,
        doctor,
        flags,
        prune,
        _with_extra_required("daemon", serve),
    ],
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="samebits", message="samebits %(version)s")
@click.pass_context
def samebits(context: click.Context) -> None:
    """Do the same inputs give the same bits: again, on another device, under other flags?

    `samebits trace -- python train.py` finds where two runs of your script part.
    `samebits run` tests common ops on every device of this machine.

    \b
    Exit status:
      0  no finding at or above --fail-on, and nothing broke
      1  a finding at or above --fail-on
      2  bad usage or input
      3  no such finding, but something did not run
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(2)


def invoke(arguments: Sequence[str]) -> int:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise InvalidRequestError(f"argument {argument!r} is not valid UTF-8") from None
    stdout = sys.stdout
    try:
        return samebits.main(arguments, prog_name="samebits", standalone_mode=False) or 0
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "samebits"
        raise InvalidRequestError(f"{error.format_message()} See `{path} --help`.") from None
    except click.ClickException as error:
        raise InvalidRequestError(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    except SystemExit:
        # When its own help meets a closed pipe, click swaps standard output for a quiet one and
        # exits 1, which here would mean a finding.
        if sys.stdout is stdout:
            raise
        return 0
