"""Printing a report, for `run` and `show` alike."""

from samebits.records import Report, Severity
from samebits_daemon.cli import places
from samebits_daemon.cli.streams import complain, emit, result_console
from samebits_daemon.report.json import report_document
from samebits_daemon.report.terminal import report_text


def present(
    report: Report,
    *,
    as_json: bool,
    everything: bool,
    fail_on: Severity,
    server: str | None,
    observations: bool,
) -> int:
    """Returns the exit status."""
    if as_json:
        more = {}
        if observations:
            with places.records(server) as source:
                more["observations"] = list(source.list_observations(report.sweep.id))
        emit(report_document(report, **more))
        if report.sweep.error:
            complain(report.sweep.error)
    else:
        console = result_console()
        emit(report_text(report, console, fail_on=fail_on, everything=everything, server=server))
    return report.exit_status(fail_on)
