"""`samebits flags`."""

import click

from samebits_daemon.cli import options
from samebits_daemon.cli.streams import emit, result_console


@click.command()
@options.as_json
@click.option("--markdown", is_flag=True, hidden=True, help="Tables of docs/reference/flags.md.")
def flags(as_json: bool, markdown: bool) -> None:
    """List the flags that a config can set, and the presets."""
    from samebits_daemon.report.terminal.flags import flags_document, flags_markdown, flags_text

    if markdown:
        emit(flags_markdown())
    else:
        emit(flags_document() if as_json else flags_text(result_console()))
