"""`samebits suspects`."""

import click

from samebits_daemon.cli import opening, options
from samebits_daemon.cli.streams import emit, remark, result_console


@click.command()
@click.option(
    "--all", "everything", is_flag=True, help="Print every finding, not a few for each device."
)
@options.server
@options.as_json
def suspects(everything: bool, server: str | None, as_json: bool) -> int:
    """List the devices that gave different bits from their peers.

    A device stays suspect until a sweep runs the same case on it and it agrees with its peers.
    Exits 1 if a device is suspect and no waiver covers it.
    """
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.suspects import suspects_text

    with opening.records(server) as source:
        found = list(source.list_suspects())
    if as_json:
        emit(document(suspects=found))
    elif found:
        emit(suspects_text(result_console(), found, everything=everything))
    else:
        remark("No device is suspect. Only a sweep of two or more peers can make one so.")
    return int(any(not each.finding.waiver for each in found))
