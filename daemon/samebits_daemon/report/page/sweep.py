"""One sweep's page. The script fills the empty elements that have ids."""

from xml.etree.ElementTree import Element

from samebits.records import Severity
from samebits_daemon.report import words
from samebits_daemon.report.commands import command
from samebits_daemon.report.grid import Grid
from samebits_daemon.report.markup import tag
from samebits_daemon.report.page import fleet
from samebits_daemon.report.page.data import page_data
from samebits_daemon.report.page.frame import document, section, sweep_address, top_bar
from samebits_daemon.report.page.verdict import verdict_section
from samebits_daemon.report.verdicts import verdict_of

_LINKS = {
    "map": "Heat map",
    "baseline": "Baseline",
    "findings": "Findings",
    "gaps": "Gaps",
    "errors": "Error units",
    "agreement": "Agreement",
    "configs": "Configs",
    "devices": "Devices",
}
_UNITS = (
    "How far each result is from its float64 reference. One unit is about one rounding of the"
    " largest value. The dashed line is the rounding limit, and heights are logarithmic."
)


def sweep_page(
    grid: Grid,
    *,
    fail_on: Severity = Severity.ERROR,
    server: str | None = None,
    home: str | None = None,
) -> str:
    """`server` goes into the commands that it suggests, and `home` is the index's URL."""
    report = grid.report
    verdict = verdict_of(report.sweep, report.findings, fail_on)
    drawn: list[Element | None] = []
    if grid.cells:
        drawn = [
            section("map", "Workloads by config and device", tag("div", id="map-body")),
            section("findings", "Findings", tag("div", id="findings-body")),
            fleet.baseline(report.diff),
            section(
                "gaps",
                "Gaps",
                tag("div", id="gaps-body"),
                lead="These observations gave no result, so they are no evidence, for or against.",
            ),
            section("errors", "Error distributions", tag("div", id="errors-body"), lead=_UNITS),
        ]
    fixed = [fleet.agreement(report), fleet.configs(report), fleet.devices(report, server)]
    sections = [each for each in (*drawn, *fixed) if each is not None]
    links = (tag("a", _LINKS[each.attrib["id"]], href=f"#{each.get('id')}") for each in sections)
    whole = tag("code", command("show", report.sweep.id, "--all", server=server))
    # The script hides this, so it also shows where a CI server's policy blocks scripts.
    no_script = tag("p.card.empty", "The rest needs JavaScript. Or run ", whole, id="no-script")
    main = tag(
        "main",
        verdict_section(grid, verdict, fail_on, home),
        [no_script, tag("div", id="filters", role="search")] if grid.cells else None,
        sections,
    )
    return document(
        f"{verdict.word}: {words.subject(report.sweep)}, {report.sweep.id}",
        top_bar(tag("nav", links, aria_label="Sections"), home=home),
        main,
        data=page_data(grid, server, sweep_address(report.sweep.id, home) if home else "")
        if grid.cells
        else None,
    )
