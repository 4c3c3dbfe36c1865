"""Options that several commands share."""

import re
from collections.abc import Sequence

import click

from samebits.errors import InvalidRequestError
from samebits.records import Severity

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = rf"({_NUMBER}) *(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def _address(_context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    # `--server "$UNSET"` must not quietly mean this machine.
    if value is not None and not value.strip():
        raise click.BadParameter("the address is empty.", param=option)
    return value


def duration(_context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    lowered = text.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        return float(lowered)
    if not re.fullmatch(f"(?:{_PART})+", lowered):
        raise click.BadParameter(f"{text!r} is no duration: write 90s, 10m or 1h30m.", param=option)
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, lowered))


budget = click.option(
    "--budget",
    "budget_seconds",
    metavar="DURATION",
    callback=duration,
    help="Limit the sweep to about this time, such as 10m. Cases left out run first next time.",
)
html = click.option(
    "--html", metavar="FILE", help="Also write a web page that plots the difference."
)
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
    "--server", metavar="HOST:PORT", callback=_address, help="Use the daemon at this address."
)
ray = click.option(
    "--ray", metavar="ADDRESS", callback=_address, help="Use this Ray cluster, with no daemon."
)
python = click.option(
    "--python",
    "pythons",
    metavar="[NAME=]PATH",
    multiple=True,
    help="Also run with the torch of this Python. Its devices count as extra devices.",
)
observations = click.option(
    "--observations", is_flag=True, help="With --json: list every observation, not only the gaps."
)


def check_observations_option(observations: bool, as_json: bool) -> None:
    if observations and not as_json:
        raise InvalidRequestError("--observations adds to the JSON, so it needs --json")


def check_fleet_options(ray: str | None, server: str | None, pythons: Sequence[str]) -> None:
    if pythons and server:
        raise InvalidRequestError(
            "--python and --server cannot be combined: a daemon takes no paths. "
            "List the install under [interpreters] in its settings"
        )
    if ray and server:
        raise InvalidRequestError(
            "--ray and --server cannot be combined: a daemon uses its own Ray cluster"
        )
