"""The page in a real browser."""

import re
import shlex

import pytest
from selenium.webdriver import Keys

from samebits import Severity, State, Status
from samebits_daemon.report.commands import next_commands
from samebits_daemon.report.page import data
from samebits_daemon.report.page.marks import MARKS
from samebits_daemon.report.page.sweep import sweep_page
from samebits_daemon.report.words import one_line
from samebits_daemon.store import Store
from tests.report.browser import PHONE
from tests.report.fleets import MARKUP, grid_of, seen, troubled, with_a_suspect
from tests.server.test_web import serving
from tests.store.examples import finding, sweep


def test_the_verdict_comes_first_and_everything_has_its_place(page):
    page.open(troubled())
    assert page.one("main").text.split("\n")[1] == "Failed"
    assert not page.one("#no-script").is_displayed()
    assert page.texts(".tile") == ["1error", "2warnings", "1info", "13gaps"]
    assert "gone/odd" in page.one(".alarms").text
    assert "problem odd" in page.one(".alarms").text
    assert list(page.rows().items())[3:] == [
        ("workload odd", "! ! ! ! ! !"),
        ("excused", "W ✓ ✓ ✓ ✓ ✓"),
        ("refused", " ".join("\N{EN DASH}" * 6)),
        ("sound", "✓ ✓ ✓ ✓ ✓ ✓"),
    ]
    assert page.rows()["close"] == "✓ ≈ ✓ ✓ ▲ ✓"
    assert "some unsupported" in page.one(".heat .partly").get_attribute("aria-label")
    assert page.texts(".detail .badge") == ["new"]
    assert page.texts(".detail .command code") == next_commands("e1", sweep(id="3f9a1c27"), None)
    assert page.texts("#gaps .kind") == ["raised", "refused", "unsupported"]
    assert page.texts(".agreeing-group .names") == ["a/cpuc/odd", "b/cpu"]
    changes = [page.texts(f"#diff-{change} .what strong") for change in ("changed", "new", "gone")]
    assert changes == [["close"], ["wrong"], ["mended odd"]]
    assert "2.14 odd" in page.one("#baseline").text
    assert page.texts(".chart .is-error title") == ["infinite units: 6", "up to 2,048 units: 6"]
    page.unfold()
    assert "waived by w1" in page.one("#findings").text
    assert page.texts("#findings .reason") == ["Until 2026-01-02 12:00 UTC: known odd"]
    assert "--sweep 0ldsweep" in page.one("#diff-gone").text


def test_markup_stays_text_and_commands_are_quoted(page):
    server = "[::1]:7447"
    page.open(troubled(MARKUP), server=server)
    page.unfold()
    assert page.browser.title.startswith("Failed")
    assert len(page.texts("script")) == 2
    assert page.texts("img") == []
    for part in ("verdict", "map", "findings", "baseline", "gaps", "agreement", "devices"):
        assert one_line(MARKUP) in page.texts(f"#{part}")[0], part
    assert f"workload {one_line(MARKUP)}" in page.rows()
    assert f"RuntimeError: {one_line(MARKUP)}" in page.texts(".reason")
    suggested = [shlex.split(text) for text in page.texts("#findings .command code")]
    for expected in next_commands(f"id {one_line(MARKUP)}", sweep(id="3f9a1c27"), server):
        assert shlex.split(expected) in suggested


def test_the_policy_stops_what_escaping_might_miss(page, tmp_path):
    file = tmp_path / "planted.html"
    with Store(tmp_path) as store, serving(store) as server:
        image = f"<img src='http://127.0.0.1:{server.server_address[1]}/healthz'>"
        planted = f"<script>document.title = 'hacked'</script>{image}</main>"
        file.write_text(sweep_page(troubled()).replace("</main>", planted), encoding="utf-8")
        page.browser.get(file.as_uri())
    assert page.browser.title.startswith("Failed")
    refusals = [each for each in page.browser.complaints() if re.search("Security.Policy", each)]
    assert any("script-src" in each for each in refusals)
    assert any("img-src" in each and "/healthz" in each for each in refusals)


def test_it_names_nothing_outside_itself():
    source = sweep_page(troubled())
    assert set(re.findall(r'(?:href|src)="(#|data:|[^"]*)', source)) == {"#", "data:"}
    assert not re.search(r"url\(|@import", source)


def test_filters_narrow_every_part_and_survive_a_reload(page):
    page.open(troubled())
    page.choose("device", "B: b/cpu")
    assert page.texts("#findings .kind") == ["warning: drift", "info: device_mismatch"]
    page.choose("config", "default")
    assert page.texts("#gaps .amount") == ["1 observation"] * 2
    assert "4 results" in page.one("#errors").text
    page.press("/", "CLOS")
    page.browser.refresh()
    assert page.rows() == {"close": "≈"}
    assert page.texts("#findings .kind") == ["info: device_mismatch"]
    page.press("/", "nothing")
    assert page.texts("#map .empty, #gaps .empty") == [
        "No workload fits the filters.",
        "No gap fits the filters.",
    ]

    page.open(troubled())
    page.choose("state", "waived")
    assert page.texts("#findings .what strong") == ["excused"]
    page.press("/", "e1")
    assert list(page.rows()) == ["wrong"]


def test_the_measures_never_cover_for_a_gap(page):
    page.open(troubled())
    page.one("button[value=units]").click()
    firsts = {name: cells.split()[0] for name, cells in page.rows().items()}
    assert list(firsts.values()) == ["∞", "2K", "20", "0.4", "0", "!", "\N{EN DASH}"]
    page.one("button[value=runs]").click()
    assert next(iter(page.rows().items())) == ("racy", " ".join(["40%"] * 6))


def test_a_long_map_is_drawn_as_the_keyboard_walks_it(page):
    names = [f"op{number:03}" for number in range(700)]
    observations = [seen(name, config=config) for name in names for config in ("default", "b")]
    page.open(grid_of(observations, [finding(workload="op500")]))
    assert len(page.rows()) < 200
    page.one("button[name=notable]").send_keys(Keys.TAB)
    assert page.texts(".detail h3") == ["▲op500"]
    page.press(*[Keys.PAGE_DOWN] * 21, Keys.UP, Keys.RIGHT, Keys.RIGHT)
    assert page.browser.switch_to.active_element.accessible_name.startswith("op208 under b ")
    page.browser.refresh()
    assert page.texts(".detail h3") == ["✓op208"]
    assert len(page.texts(".heat [tabindex='0']")) == 1
    page.one("button[name=notable]").send_keys(Keys.ENTER)
    assert list(page.rows()) == ["op500"]


def test_findings_come_in_steps_and_those_left_out_are_owned_up_to(page, monkeypatch):
    monkeypatch.setattr(data, "MOST_FINDINGS", 20)
    names = [f"op{number:02}" for number in range(25)]
    findings = [finding(name, workload=name) for name in names]
    page.open(grid_of([seen(name) for name in names], findings))
    assert set(page.rows().values()) == {"▲"}
    assert "5 more findings did not fit this page" in page.one("#findings").text
    page.one("#findings .more").send_keys(Keys.ENTER)
    assert page.texts("#findings .what strong") == names[:20]


def test_a_thousand_devices_fit_a_narrow_window(page):
    page.open(with_a_suspect())
    assert page.rows()["matmul"] == "✓ ✕ ! ✓"
    assert "n9/gpu4 on n9 disagrees with its peers" in page.one(".alarms").text
    assert page.texts(".agreeing-group > strong") == [
        "= 946 devices gave the same bits",
        "Not compared",
    ]
    page.browser.resize(*PHONE)
    assert page.run("return document.documentElement.scrollWidth") <= PHONE[0]


def test_every_mark_has_its_own_symbol_and_can_be_read_in_both_themes(page):
    def luminance(colour):
        channels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return sum(c * weight for c, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    script = """const probe = document.body.appendChild(document.createElement('i'));
        return arguments[0].map(name => ['--ink', '--fill'].map(part => {
            probe.className = name; probe.style.color = `var(${part})`;
            return getComputedStyle(probe).color }))"""
    assert len({symbol for symbol, _ in MARKS.values()}) == len(MARKS)
    kinds = [*MARKS, *(f"heat{shade}" for shade in range(6))]
    page.open(troubled())
    themes = []
    for _ in range(2):
        themes.append(page.run(script, kinds))
        for kind, colours in zip(kinds, themes[-1], strict=True):
            dark, light = sorted(map(luminance, colours))
            assert (light + 0.05) / (dark + 0.05) >= 4.5, kind
        page.one("#theme").click()
    assert themes[0] != themes[1]


@pytest.mark.parametrize(
    ("grid", "options", "headline"),
    [
        (grid_of([seen()]), {}, "Passed"),
        (grid_of([seen()], [finding()]), {}, "Passed, with warnings"),
        (grid_of([seen()], [finding()]), {"fail_on": Severity.WARNING}, "Failed"),
        (grid_of([seen()], [finding(severity=Severity.ERROR, waiver="w")]), {}, "Passed"),
        (grid_of([seen(), seen(status=Status.LOST)], state=State.PARTIAL), {}, "Incomplete"),
        (grid_of([seen()], state=State.RUNNING), {}, "Not finished"),
        (grid_of([], state=State.QUEUED), {}, "Not finished"),
        (grid_of([], state=State.REJECTED, error="no such suite"), {}, "Rejected"),
    ],
)
def test_the_headline_follows_the_exit_status(page, grid, options, headline):
    page.open(grid, **options)
    assert page.texts("h1") == [headline]
    assert grid.report.sweep.error in page.one("#verdict").text
