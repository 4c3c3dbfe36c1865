"""`samebits explain`."""

import click

import samebits
from samebits.records import Explanation
from samebits_daemon.cli import INCOMPLETE, opening, options
from samebits_daemon.cli.interrupts import raise_on_signal, showing_on_interrupt
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.report.commands import fleet_options


@click.command(short_help="Find a finding's cause, its first op, and the flags that remove it.")
@click.argument("finding_id", metavar="FINDING")
@click.option("--sweep", metavar="SWEEP", default="", help="Default: the newest with this finding.")
@click.option(
    "--budget",
    "budget_seconds",
    metavar="DURATION",
    callback=options.duration,
    help="Stop after this time, such as 2m, and report what was found.",
)
@options.python
@options.ray
@options.server
@options.as_json
def explain(
    *,
    finding_id: str,
    sweep: str,
    budget_seconds: float | None,
    pythons: tuple[str, ...],
    ray: str | None,
    server: str | None,
    as_json: bool,
) -> int:
    """Run a finding's case again, search for the flags that remove it, and trace it to one op.

    FINDING is an id, or the start of one. The exit status is 0 if the finding shows again, whether
    or not a flag helps, and 3 if it does not or the budget runs out. If it is interrupted, it
    prints what it has found so far.
    """
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.explanation import explanation_text

    options.check_fleet_options(ray, server, pythons)
    fleet = fleet_options(server=server, ray=ray, pythons=pythons)

    def show(found: Explanation) -> None:
        console = result_console()
        emit(document(**vars(found)) if as_json else explanation_text(console, found, fleet))

    with showing_on_interrupt(show) as share:
        if server:
            with raise_on_signal(), samebits.Client(server) as client:
                found = client.explain_finding(
                    finding_id,
                    sweep_id=sweep,
                    budget_seconds=budget_seconds,
                    on_progress=remark,
                    on_partial=share,
                )
        else:
            with opening.local_store() as store:
                sweep, finding = store.findings.get_finding(finding_id, sweep)
            with opening.inquiry(sweep, ray, pythons, share) as inquiry:
                from samebits_daemon.inquiry import explain

                found = explain.explain(inquiry, finding, budget_seconds=budget_seconds)
    show(found)
    return 0 if found.reproduced and not found.partial else INCOMPLETE
