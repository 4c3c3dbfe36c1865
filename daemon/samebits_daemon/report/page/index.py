"""The daemon's list of sweeps, and its short error pages."""

from collections.abc import Sequence
from urllib.parse import quote

from samebits.records import Severity, State, Sweep
from samebits_daemon.report import words
from samebits_daemon.report.grid import judged
from samebits_daemon.report.markup import Content, tag
from samebits_daemon.report.page.frame import document, moment, section, table, top_bar
from samebits_daemon.report.page.marks import symbol


def _found(sweep: Sweep, severity: Severity) -> Content:
    if not judged(sweep) or not sweep.coverage.ok:
        return ""
    number = words.findings_with(severity, sweep.configs)
    return [symbol(severity), f" {number:,}"] if number else tag("span.faint", "0")


def _state(sweep: Sweep) -> Content:
    ran = sweep.coverage
    if not sweep.state.finished:
        return [symbol("unjudged"), f" {sweep.phase or sweep.state}"]
    if sweep.state is not State.COMPLETE:
        return [symbol("broken"), f" {sweep.state}"]
    if sweep.problems or ran.ok + ran.refused + ran.unsupported < ran.planned:
        return [symbol("broken"), " incomplete"]
    return str(sweep.state)


def index_page(sweeps: Sequence[Sweep], older: str) -> str:
    """`older` is the token of the next page. Links are relative, to work behind a proxy."""
    rows: list[list[Content]] = [
        [
            tag("a", tag("code", sweep.id), href=f"sweeps/{quote(sweep.id, safe='')}"),
            moment(sweep.created_at),
            words.subject(sweep),
            sweep.schedule,
            _state(sweep),
            f"{sweep.coverage.ok:,} of {sweep.coverage.planned:,}" * bool(sweep.coverage.planned),
            _found(sweep, Severity.ERROR),
            _found(sweep, Severity.WARNING),
            words.took(sweep),
        ]
        for sweep in sweeps
    ]
    header = ["Sweep", "Created", "Suites", "Schedule", "State", "Ok", "Errors", "Warnings", "Took"]
    listing = table(header, rows, numbers=range(5, 9))
    if not sweeps:
        listing = tag("p.card.empty", "There are no sweeps yet.")
    more = tag("p", tag("a", "Older sweeps", href=f"?page={quote(older)}")) if older else None
    links = tag(
        "nav", tag("a", "Latest", href="sweeps/latest"), tag("a", "Metrics", href="metrics")
    )
    lead = "Newest first. The counts include waived findings."
    main = tag("main", section("sweeps", "Sweeps", listing, more, lead=lead))
    return document("Sweeps", top_bar(links, home="./"), main)


def message_page(title: str, text: str, home: str) -> str:
    main = tag("main", section("message", title, tag("p.card.empty", text)))
    return document(title, top_bar(home=home), main)
