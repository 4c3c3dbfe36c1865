"""`samebits repro`."""

import shlex
from pathlib import Path

import click

import samebits
from samebits._files import require_free, write_files
from samebits.records import Reproducer
from samebits_daemon.cli import INCOMPLETE, opening, options
from samebits_daemon.cli.streams import emit, remark
from samebits_daemon.model.names import count
from samebits_daemon.report.words import one_line, printable, some_of


@click.command(short_help="Write a script that shows a finding with torch alone.")
@click.argument("finding")
@click.option(
    "-o", "--output", "folder", metavar="DIR", required=True, help="A new or empty folder."
)
@click.option("--sweep", metavar="ID", default="", help="Default: the newest with this finding.")
@click.option("--no-shrink", "whole", is_flag=True, help="Keep the inputs as they were swept.")
@options.python
@options.ray
@options.server
@options.as_json
def repro(
    *,
    finding: str,
    folder: str,
    sweep: str,
    whole: bool,
    pythons: tuple[str, ...],
    ray: str | None,
    server: str | None,
    as_json: bool,
) -> int:
    """Shrink a finding's inputs, write repro.py and its data into DIR, and run it once.

    FINDING is an id, or the start of one. The script needs only torch, and exits 1 when it shows
    the finding. This command exits 0 if the script showed it, and 3 if the files were written but
    the script did not show it.
    """
    from samebits_daemon.report.json import document

    options.check_fleet_options(ray, server, pythons)
    path = require_free(folder)
    if server:
        with samebits.Client(server) as client:
            made = client.write_reproducer(
                finding, path, sweep_id=sweep, shrink=not whole, on_progress=remark
            )
    else:
        with opening.local_store() as store:
            sweep, found = store.findings.get_finding(finding, sweep)
        with opening.inquiry(sweep, ray, pythons) as inquiry:
            from samebits_daemon.inquiry.repro import reproduce

            made, files = reproduce(inquiry, found, shrink=not whole)
        write_files(path, files)
    emit(document(**vars(made), folder=str(path)) if as_json else _text(made, path))
    return 0 if made.reproduced else INCOMPLETE


def _text(made: Reproducer, folder: Path) -> str:
    inputs = count(made.elements, "element")
    if made.elements < made.elements_before:
        inputs += f", shrunk from {made.elements_before:,}"
    script = str(folder / made.files[0])
    lines = [
        one_line(made.message),
        *map(one_line, made.notes),
        f"Inputs: {inputs}",
        printable(f"Files:  {some_of(made.files, 8)}"),
        printable(f"Run:    python {shlex.quote('./' * script.startswith('-') + script)}"),
    ]
    return "\n".join(lines) + "\n"
