"""Options that several commands share."""

from collections.abc import Sequence

import click

from samebits.errors import InvalidRequestError
from samebits.records import Severity


def _address(_context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    # `--server "$UNSET"` must not quietly mean this machine.
    if value is not None and not value.strip():
        raise click.BadParameter("the address is empty.", param=option)
    return value


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
everything = click.option(
    "--all", "everything", is_flag=True, help="Print every finding and gap, not one screen."
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice([severity.value for severity in reversed(Severity)], case_sensitive=False),
    default=Severity.ERROR.value,
    show_default=True,
    callback=lambda _context, _option, value: Severity(value),
    help="Exit 1 on a finding of this severity or worse.",
)
server = click.option(
    "--server", metavar="HOST:PORT", callback=_address, help="Go through this daemon."
)
ray = click.option(
    "--ray", metavar="ADDRESS", callback=_address, help="Use this Ray cluster, with no daemon."
)
python = click.option(
    "--python",
    "pythons",
    metavar="[NAME=]PATH",
    multiple=True,
    help="Also use the torch of this Python, as further devices.",
)
observations = click.option(
    "--observations", is_flag=True, help="With --json: list every observation, not only the gaps."
)


def json_only(observations: bool, as_json: bool) -> None:
    if observations and not as_json:
        raise InvalidRequestError("--observations adds to the JSON, so it needs --json")


def one_place(ray: str | None, server: str | None, pythons: Sequence[str]) -> None:
    if pythons and server:
        raise InvalidRequestError(
            "--python and --server cannot be combined: a daemon takes no paths. "
            "List the install under [interpreters] in its settings"
        )
    if ray and server:
        raise InvalidRequestError(
            "--ray and --server cannot be combined: a daemon uses its own Ray cluster"
        )
