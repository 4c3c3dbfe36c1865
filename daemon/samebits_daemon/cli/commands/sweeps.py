"""The commands about sweeps that exist already: `sweeps`, `show` and `cancel`."""

from datetime import UTC, datetime

import click

from samebits.records import Severity
from samebits_daemon.cli import opening, options
from samebits_daemon.cli.exports import Exports, export_options
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.report.commands import command
from samebits_daemon.report.words import one_line


@click.command()
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0, 10**9),
    help="Only the newest N. Default: 20, or all with --json.",
)
@options.server
@options.as_json
def sweeps(limit: int | None, server: str | None, as_json: bool) -> None:
    """List sweeps, newest first. Verdicts and counts leave out waived findings."""
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.listings import sweeps_text
    from samebits_daemon.report.verdicts import listed_verdict

    with opening.records(server) as source:
        if as_json:
            emit(document(sweeps=list(source.list_sweeps(limit=limit))))
            return
        most = 20 if limit is None else limit
        found = list(source.list_sweeps(limit=most + 1))
        now = datetime.now(UTC)
        waived = any(each.expires_at > now for each in source.list_waivers())
        verdicts = [
            listed_verdict(s, source.list_findings, has_waivers=waived) for s in found[:most]
        ]
    if not found:
        remark(f"There are no sweeps yet. Start one with `{command('run', server=server)}`.")
        return
    emit(sweeps_text(result_console(), verdicts))
    if found[most:] and limit is None:
        remark("There are older sweeps: raise --limit to see them.")


@click.command()
@click.argument("sweep", default="latest")
@options.server
@options.fail_on
@options.everything
@options.as_json
@options.observations
@export_options
def show(
    sweep: str,
    server: str | None,
    fail_on: Severity,
    everything: bool,
    as_json: bool,
    observations: bool,
    exports: Exports,
) -> int:
    """Print a sweep's report again.

    SWEEP is an id, the start of one, or `latest`, which is the default. The exit status is the
    same as that of `run`.
    """
    from samebits_daemon.cli.report_output import present

    options.check_observations_option(observations, as_json)
    with opening.records(server) as source:
        report = source.get_report(sweep)
    return present(
        report,
        as_json=as_json,
        everything=everything,
        fail_on=fail_on,
        server=server,
        observations=observations,
        exports=exports,
    )


@click.command()
@click.argument("sweep")
@options.server
@options.as_json
def cancel(sweep: str, server: str | None, as_json: bool) -> None:
    """Ask a queued or running sweep to end.

    SWEEP is an id, the start of one, or `latest`. What it has observed so far is kept and judged.
    """
    from samebits_daemon.report.json import document

    with opening.records(server) as source:
        found = source.cancel_sweep(sweep)
    if as_json:
        emit(document(sweep=found))
    elif found.state.finished:
        emit(f"Sweep {one_line(found.id)} has ended: {found.state}.\n")
    else:
        emit(f"Asked sweep {one_line(found.id)} to end.\n")
