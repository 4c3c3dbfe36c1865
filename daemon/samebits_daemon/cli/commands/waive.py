"""`samebits waive`."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING

import click

from samebits.errors import InvalidRequestError
from samebits.records import Kind, Waiver
from samebits_daemon.cli import opening, options
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.model.names import count
from samebits_daemon.report.words import moment, one_line

if TYPE_CHECKING:
    from samebits import Client
    from samebits_daemon.local.records import LocalRecords

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_expiry(text: str, now: datetime) -> datetime:
    """A date means the end of that day. Without an offset, dates and times are local."""
    text = text.strip()
    try:
        if span := re.fullmatch("([0-9]+)([smhdw])", text):
            return now + timedelta(seconds=int(span[1]) * _SECONDS[span[2]])
        if re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            return datetime.combine(date.fromisoformat(text), time(23, 59, 59)).astimezone()
        if re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]", text):
            return datetime.fromisoformat(text).astimezone()
    except OverflowError:
        raise InvalidRequestError(f"--expires {text!r} is not a usable time: too far off") from None
    except ValueError as error:
        raise InvalidRequestError(f"--expires {text!r} is not a usable time: {error}") from None
    raise InvalidRequestError(
        f"--expires {text!r} is not a time: give a span such as 12h, 30d or 8w, "
        "or a date such as 2030-01-31"
    )


@click.command()
@click.argument("findings", metavar="[FINDING]...", nargs=-1)
@click.option("--reason", metavar="TEXT", help="Why they are accepted. Required.")
@click.option(
    "--expires", metavar="30d|DATE", help="A span in s, m, h, d or w, or an ISO date. Required."
)
@click.option("--kind", "kinds", metavar="NAME", multiple=True, help=f"One of {', '.join(Kind)}.")
@click.option("--match", metavar="GLOB", multiple=True, help="Only workloads whose name matches.")
@click.option("--config", "configs", metavar="NAME", multiple=True, help="Only under this config.")
@click.option(
    "--device", "devices", metavar="GLOB", multiple=True, help="Only on devices whose id matches."
)
@click.option("--list", "listing", is_flag=True, help="List the waivers, expired ones included.")
@click.option("--remove", metavar="ID", help="Remove this waiver.")
@options.server
@options.as_json
def waive(
    *,
    reason: str | None,
    expires: str | None,
    listing: bool,
    remove: str | None,
    server: str | None,
    as_json: bool,
    **selectors: tuple[str, ...],
) -> None:
    """Accept findings for a time: they stay in reports, and neither alert nor fail a run.

    A waiver covers the findings that match all the options given. FINDING is an id, or the start of
    one. When the waiver expires or is removed, the findings alert again.
    """
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.listings import selectors as covered
    from samebits_daemon.report.terminal.listings import waivers_text

    adding = reason is not None or expires is not None or any(selectors.values())
    if adding + listing + (remove is not None) > 1:
        raise InvalidRequestError("--list and --remove each stand alone, and add no waiver")
    now = datetime.now(UTC)
    if not listing and remove is None and (reason is None or expires is None):
        raise InvalidRequestError(
            "a waiver needs --reason and --expires. See `samebits waive --help`"
        )
    expires_at = parse_expiry(expires, now) if expires is not None else now
    with opening.records(server) as source:
        if listing:
            waivers = source.list_waivers()
            if as_json or waivers:
                text = (
                    document(waivers=waivers)
                    if as_json
                    else waivers_text(result_console(), waivers, now)
                )
                emit(text)
            else:
                remark("There are no waivers.")
            return
        if remove is not None:
            done = source.remove_waiver(remove)
            said = f"Removed waiver {done.id}, for {covered(done)}."
        else:
            done = source.add_waiver(reason or "", expires_at, **selectors)
            said = f"Added waiver {done.id}, until {moment(done.expires_at)}, for {covered(done)}."
            _say_how_many_it_covers(source, done)
    emit(document(waiver=done) if as_json else one_line(said) + "\n")


def _say_how_many_it_covers(source: "LocalRecords | Client", waiver: Waiver) -> None:
    """This lets the user notice a mistyped glob or config."""
    from samebits_daemon.model.findings import covers

    if waiver.findings and not (waiver.kinds or waiver.match or waiver.configs or waiver.devices):
        return
    judged = (each for each in source.list_sweeps(limit=20) if each.state.finished)
    if sweep := next((each for each in judged if each.coverage.ok), None):
        found = source.list_findings(sweep.id, kinds=waiver.kinds, match=waiver.match)
        number = sum(covers(waiver, finding) for finding in found)
        remark(f"It covers {count(number, 'finding')} of the latest sweep, {sweep.id}.")
