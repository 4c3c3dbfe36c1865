"""`samebits tolerances`."""

import click

import samebits
from samebits.errors import InvalidRequestError
from samebits.records import Status, Tolerances
from samebits_daemon.cli import INCOMPLETE, opening, options
from samebits_daemon.cli.interrupts import raise_on_signal, showing_on_interrupt
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.model.gaps import DECLINED
from samebits_daemon.report.commands import fleet_options


@click.command(short_help="Measure atol, rtol and nondet_tol for a sweep's workloads.")
@click.argument("sweep", default="latest")
@click.option("--match", metavar="GLOB", multiple=True, help="Only workloads whose name matches.")
@click.option(
    "--margin", metavar="X", type=float, help="Advise X times what was measured.  [default: 2]"
)
@click.option(
    "--runs",
    metavar="N",
    type=int,
    help="For each case that varies: fit to N runs, then check on N more.  [default: 100]",
)
@click.option(
    "--snippets",
    type=click.Choice(["assert_close", "gradcheck", "opinfo"]),
    help="Print Python code for this use, instead of the table.",
)
@options.python
@options.ray
@options.server
@options.as_json
def tolerances(
    *,
    sweep: str,
    match: tuple[str, ...],
    margin: float | None,
    runs: int | None,
    snippets: str | None,
    pythons: tuple[str, ...],
    ray: str | None,
    server: str | None,
    as_json: bool,
) -> int:
    """Run a sweep's cases again, fit tolerances to them, and check those on fresh runs.

    SWEEP is an id, the start of one, or `latest`, which is the default. The exit status is 1 if a
    tolerance is refused because it would hide a fault, and otherwise 3 if something broke or
    nothing could be advised. If it is interrupted, it prints what it has so far.
    """
    from samebits_daemon.report.exports.tolerance_code import snippet
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.tolerances import tolerances_text

    options.check_fleet_options(ray, server, pythons)
    if snippets and as_json:
        raise InvalidRequestError("--snippets and --json cannot be combined: choose one")

    def show(found: Tolerances) -> None:
        if as_json:
            emit(document(**vars(found)))
        elif snippets:
            emit(snippet(snippets, found))
            for note in found.notes:
                remark(note)
        else:
            fleet = fleet_options(server=server, ray=ray, pythons=pythons)
            emit(tolerances_text(result_console(), found, fleet))

    with showing_on_interrupt(show) as share:
        if server:
            with raise_on_signal(), samebits.Client(server) as client:
                found = client.measure_tolerances(
                    sweep,
                    match=match,
                    margin=margin,
                    runs=runs,
                    on_progress=remark,
                    on_partial=share,
                )
        else:
            with opening.inquiry(sweep, ray, pythons, share) as inquiry:
                from samebits_daemon.inquiry.tolerances import measure_tolerances

                found = measure_tolerances(inquiry, match=match, margin=margin, runs=runs)
    show(found)
    return _exit_status(found)


def _exit_status(found: Tolerances) -> int:
    if any(each.fault for each in found.tolerances):
        return 1
    broken = any(each.status not in (Status.OK, *DECLINED) for each in found.tolerances)
    return INCOMPLETE if broken or all(each.refusal for each in found.tolerances) else 0
