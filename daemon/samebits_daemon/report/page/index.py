"""The daemon's list of sweeps, and its short error pages."""

from collections.abc import Sequence
from urllib.parse import quote

from samebits.records import Severity
from samebits_daemon.report import words
from samebits_daemon.report.markup import Content, tag
from samebits_daemon.report.page.frame import (
    document,
    moment,
    section,
    sweep_address,
    table,
    top_bar,
)
from samebits_daemon.report.page.marks import symbol
from samebits_daemon.report.verdicts import Verdict


def _found(verdict: Verdict, severity: Severity) -> Content:
    if not verdict.has_counts:
        return ""
    number = verdict.unwaived[severity]
    return [symbol(severity), f" {number:,}"] if number else tag("span.faint", "0")


def _row(verdict: Verdict) -> list[Content]:
    sweep = verdict.sweep
    return [
        tag("a", tag("code", sweep.id), href=sweep_address(sweep.id, "")),
        tag("span.outcome", symbol(verdict.mark), verdict.in_a_list),
        moment(sweep.created_at),
        words.subject(sweep),
        sweep.schedule,
        f"{sweep.coverage.ok:,} of {sweep.coverage.planned:,}" * bool(sweep.coverage.planned),
        _found(verdict, Severity.ERROR),
        _found(verdict, Severity.WARNING),
        words.took(sweep),
    ]


def index_page(sweeps: Sequence[Verdict], older: str) -> str:
    """`older` is the token of the next page."""
    rows = list(map(_row, sweeps))
    header = ["Sweep", "Verdict", "Created", "Suites", "Schedule", "Ok", "Errors", "Warnings"]
    listing = table([*header, "Took"], rows, numbers=range(5, 9))
    if not sweeps:
        listing = tag("p.card.empty", "There are no sweeps yet.")
    more = tag("p", tag("a", "Older sweeps", href=f"?page={quote(older)}")) if older else None
    links = tag(
        "nav", tag("a", "Latest", href="sweeps/latest"), tag("a", "Metrics", href="metrics")
    )
    lead = "Newest first. The verdicts and counts leave out waived findings."
    main = tag("main", section("sweeps", "Sweeps", listing, more, lead=lead))
    return document("Sweeps", top_bar(links, home="./"), main)


def message_page(title: str, text: str, home: str) -> str:
    main = tag("main", section("message", title, tag("p.card.empty", text)))
    return document(title, top_bar(home=home), main)
