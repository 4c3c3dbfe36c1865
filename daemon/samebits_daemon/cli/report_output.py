"""Printing a report and writing its files, for `run` and `show` alike."""

from samebits.records import Report, Severity
from samebits_daemon.cli import INCOMPLETE, opening
from samebits_daemon.cli.exports import Exports
from samebits_daemon.cli.streams import complain, emit, result_console
from samebits_daemon.report.json import report_document
from samebits_daemon.report.terminal.sweep import report_text


def present(
    report: Report,
    *,
    as_json: bool,
    everything: bool,
    fail_on: Severity,
    server: str | None,
    observations: bool,
    exports: Exports,
) -> int:
    """Return the exit status. It stays 1 for a finding even if a file could not be written."""
    try:
        if as_json:
            more = {}
            if observations:
                with opening.records(server) as source:
                    more["observations"] = list(source.list_observations(report.sweep.id))
            emit(report_document(report, **more))
        elif not exports.take_standard_output:
            console = result_console()
            emit(
                report_text(report, console, fail_on=fail_on, everything=everything, server=server)
            )
        if report.sweep.error and (as_json or exports.take_standard_output):
            complain(report.sweep.error)
    finally:
        written = exports.write(report, fail_on=fail_on, server=server)
    return report.exit_status(fail_on) or (0 if written else INCOMPLETE)
