"""`samebits explain`."""

import click

import samebits
from samebits_daemon.cli import INCOMPLETE, opening, options
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.report.commands import fleet_options


@click.command(short_help="Find a finding's cause, its first op, and the flags that remove it.")
@click.argument("finding_id", metavar="FINDING")
@click.option("--sweep", metavar="SWEEP", default="", help="Default: the newest with this finding.")
@options.python
@options.ray
@options.server
@options.as_json
def explain(
    *,
    finding_id: str,
    sweep: str,
    pythons: tuple[str, ...],
    ray: str | None,
    server: str | None,
    as_json: bool,
) -> int:
    """Run a finding's case again, search for the flags that remove it, and trace it to one op.

    FINDING is an id, or the start of one. The exit status is 0 if the finding shows again, whether
    or not a flag helps, and 3 if it does not.
    """
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.explanation import explanation_text

    options.check_fleet_options(ray, server, pythons)
    if server:
        with samebits.Client(server) as client:
            found = client.explain_finding(finding_id, sweep_id=sweep, on_progress=remark)
    else:
        with opening.local_store() as store:
            sweep, finding = store.findings.get_finding(finding_id, sweep)
        with opening.inquiry(sweep, ray, pythons) as inquiry:
            from samebits_daemon.inquiry import explain

            found = explain.explain(inquiry, finding)
    fleet = fleet_options(server=server, ray=ray, pythons=pythons)
    emit(document(**vars(found)) if as_json else explanation_text(result_console(), found, fleet))
    return 0 if found.reproduced else INCOMPLETE
