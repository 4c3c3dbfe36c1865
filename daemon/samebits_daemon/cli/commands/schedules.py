"""The commands about a daemon's schedules: `schedules` and `trigger`."""

from contextlib import suppress

import click

import samebits
from samebits._address import DEFAULT_ADDRESS
from samebits.errors import NotFoundError
from samebits.records import Severity
from samebits_daemon.cli import options
from samebits_daemon.cli.exports import Exports
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.report.words import one_line

# Only a daemon has schedules, so there is no local store to fall back on.
_server = click.option(
    "--server", metavar="HOST:PORT", default=DEFAULT_ADDRESS, show_default=True, help="The daemon."
)


@click.command()
@_server
@options.as_json
def schedules(server: str, as_json: bool) -> None:
    """List a daemon's schedules, and when each fires next."""
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.schedules import schedules_text

    with samebits.Client(server) as client:
        found = client.list_schedules()
        if as_json:
            emit(document(schedules=found))
            return
        sweeps = {}
        for sweep_id in filter(None, (schedule.last_sweep for schedule in found)):
            with suppress(NotFoundError):
                sweeps[sweep_id] = client.get_sweep(sweep_id)
    if found:
        emit(schedules_text(result_console(), found, sweeps))
    else:
        remark("There are no schedules. Add [[schedules]] to the daemon's settings.")


@click.command()
@click.argument("name")
@click.option("--wait", is_flag=True, help="Follow the sweep, report, and exit as `run` does.")
@_server
@options.fail_on
@options.everything
@options.as_json
def trigger(
    name: str, wait: bool, server: str, fail_on: Severity, everything: bool, as_json: bool
) -> int:
    """Start a schedule's sweep now, unless one is queued or running.

    With --wait, Ctrl-C stops waiting, and the sweep keeps running.
    """
    from samebits_daemon.cli.progress import progress
    from samebits_daemon.cli.report_output import present
    from samebits_daemon.report.commands import command
    from samebits_daemon.report.json import document

    with samebits.Client(server) as client:
        sweep = client.trigger_schedule(name)
        if not wait and not sweep.state.finished:
            said = f"Sweep {one_line(sweep.id)} of {one_line(name)} is {sweep.state}.\n"
            emit(document(sweep=sweep) if as_json else said)
            if not as_json:
                remark(f"To read it: {command('show', sweep.id, server=server)}")
            return 0
        with progress() as on_change:
            for change in client.watch_sweep(sweep.id):
                on_change(change)
        report = client.get_report(sweep.id)
    return present(
        report,
        as_json=as_json,
        everything=everything,
        fail_on=fail_on,
        server=server,
        observations=False,
        exports=Exports({}),
    )
