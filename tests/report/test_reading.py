"""A reader searches, links and scrolls in the daemon's pages, for a fleet with a suspect."""

import re
import shlex
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from selenium.webdriver import Keys

from samebits import Kind, Severity, State, Status
from samebits.records import ConfigSummary, Diff
from samebits_daemon.cli import main
from samebits_daemon.store import Store
from tests.report.browser import DESKTOP, PHONE
from tests.report.fleets import cards
from tests.server.daemon import in_process
from tests.server.seed import CONFIGS, add_results
from tests.store import examples

DEVICES = cards(5)
SUSPECT = DEVICES[3].id
LONG = [f"model.decoder.layers.11.self_attention.projection.{end}" for end in ("query", "value")]
NAMES = ["attention", "broken", *LONG, *(f"op{number:03}" for number in range(90))]
RACE, OTHER_RACE, OF_SUSPECT, DRIFT = (digit * 16 for digit in "abcd")


def add(store, sweep_id, findings=(), names=NAMES[2:4], **fields):
    def observed(case, config, device):
        one = examples.observed(case, config=config, device=device.id)
        raised = {"status": Status.ERROR, "reason": "KeyError: 'mask' (model.py, line 7)"}
        return (
            examples.observed(case, config=config, device=device.id, **raised)
            if (case.workload == "broken")
            else one
        )

    cases = [examples.case(name) for name in names]
    results = {c: [observed(c, config, d) for config in CONFIGS for d in DEVICES] for c in cases}
    configs = tuple(ConfigSummary(name=name) for name in CONFIGS)
    usual = {"state": State.COMPLETE, "configs": configs, "finished_at": datetime.now(UTC)}
    add_results(store, examples.sweep(sweep_id, **usual | fields), DEVICES, results, findings)


def found(id, workload="attention", **fields):
    usual = {"suite": examples.case().suite, "devices": (DEVICES[1].id,)}
    return examples.finding(id, workload=workload, **usual | fields)


FINDINGS = [
    found(RACE, config="deterministic", severity=Severity.ERROR, new=True),
    found(OTHER_RACE),
    found("e" * 16, kind=Kind.INACCURATE, severity=Severity.ERROR),
    found(
        OF_SUSPECT,
        LONG[0],
        kind=Kind.SUSPECT_DEVICE,
        severity=Severity.ERROR,
        devices=(SUSPECT,),
        peers=(DEVICES[1].id, DEVICES[2].id),
    ),
    found(DRIFT, LONG[1], kind=Kind.DRIFT, new=True),
]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBITS_HOME", str(tmp_path / "home"))
    with Store(tmp_path / "home") as opened:
        add(opened, "before")
        add(opened, "night1", FINDINGS, NAMES)
        diff = Diff(before="before", after="night1", compared=20)
        opened.baselines.put_diff(replace(diff, changed=(FINDINGS[4],), new=(FINDINGS[0],)))
        yield opened


@pytest.fixture
def daemon(store):
    with in_process(store) as running:
        yield running


@pytest.fixture
def latest(page, daemon):
    page.follow(f"http://{daemon.http}/sweeps/latest")
    return page


def test_a_search_for_an_id_shows_that_finding_and_its_own_waiver(latest, store):
    for text, config in ((RACE, "deterministic"), (OTHER_RACE[:6].upper(), "default")):
        latest.search(text)
        assert latest.selected().startswith(f"attention under {config} on {DEVICES[1].id}")
        assert latest.texts(".detail header code") == [text[0].lower() * 16]
    assert latest.texts("#findings header code") == [OTHER_RACE]
    latest.one(".detail summary").click()
    latest.unfold()
    assert latest.texts(".detail .inside header code") == ["e" * 16]

    def waive():
        return main(shlex.split(latest.texts(".detail .command code")[2])[1:])

    latest.one(".detail input + .command button").click()
    assert latest.texts(".detail input + .command button")[0] == "Copy"
    assert waive() == 2
    latest.press(reason := "it's $(known) / WAIVER_REASON")
    assert waive() == 0
    assert [(w.findings, w.reason) for w in store.waivers.list_waivers()] == [
        ((OTHER_RACE,), reason)
    ]


def test_whatever_the_page_shows_can_be_found(latest):
    for text, hits in {
        "nondeterministic": ["1 workload", "2 findings", "Since the baseline"],
        "keyerror": ["1 workload", "10 gaps"],
        "raised deterministic": ["1 workload", "5 gaps"],
        "drift new": ["1 workload", "1 finding", "Since the baseline"],
        "suspect_device": ["1 workload", "1 finding"],
        "disagrees": ["Verdict"],
        "no such thing at all": [],
    }.items():
        latest.search(text)
        assert latest.texts(".found a") == hits, text
    latest.search("KeyError")
    assert "KeyError: 'mask'" in latest.one(".detail").text
    latest.search(SUSPECT)
    assert latest.selected().endswith(f"on {SUSPECT}: error")


def test_a_link_from_latest_shows_the_same_cell_after_another_sweep(latest, store):
    latest.cell(f"{LONG[1]} under deterministic on {SUSPECT}").click()
    link, cell = latest.browser.current_url, latest.selected()
    add(store, "night2", names=["added", *NAMES[3:5]])
    latest.follow(link)
    assert (latest.selected(), latest.browser.title.count("night1")) == (cell, 1)
    assert latest.texts(".notice") == [""]

    latest.follow(link.replace("/night1", "/night2"))  # as when a report's file is replaced
    assert latest.selected() == cell
    assert "made for sweep night1, but this is sweep night2" in latest.one(".notice").text
    latest.follow(link.replace("/night1", "/night2").replace("value", "query"))
    assert f"has no {LONG[0]} under deterministic" in latest.one(".notice").text


def test_a_section_keeps_the_view_and_back_restores_each_earlier_one(latest):
    def view():
        return latest.address(), list(latest.rows()), latest.selected()

    views = [view()]
    for step in (
        lambda: latest.choose("config", "default"),
        lambda: latest.search("projection"),
        lambda: latest.cell(f"{LONG[1]} under default on {SUSPECT}").click(),
        lambda: latest.one("nav [data-section=findings]").send_keys(Keys.ENTER),
        lambda: latest.one(".tile[data-section=gaps]").click(),
    ):
        step()
        views.append(view())
    assert views[-1] == (views[3][0] | {"section": "gaps"}, LONG, views[3][2])
    assert latest.is_seen("#gaps h2")
    assert "search=projection" in latest.one(".tile").get_dom_attribute("href")
    for earlier in reversed(views[:-1]):
        latest.browser.back()
        assert view() == earlier
    assert latest.run("return document.querySelector('[type=search]').value") == ""


@pytest.mark.parametrize(
    "size", [DESKTOP, PHONE, pytest.param((1200, 560), marks=pytest.mark.slow)], ids=str
)
def test_the_cell_and_its_panel_stay_in_view(latest, size):
    def both_are_seen():
        return latest.is_seen("[aria-selected]") and latest.is_seen(".detail")

    latest.browser.resize(*size)
    latest.cell("attention under default").click()
    assert both_are_seen()
    for keys in ([Keys.DOWN] * 3, [Keys.PAGE_DOWN] * 8 + [Keys.END], [Keys.PAGE_UP, Keys.HOME]):
        latest.press(*keys)
        assert both_are_seen()
    latest.press(Keys.END)
    cell = latest.selected()
    assert cell.startswith("op069 under deterministic")
    latest.follow(latest.browser.current_url)
    assert (latest.selected(), both_are_seen()) == (cell, True)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=str)
def test_long_names_are_never_cut(latest, size):
    latest.browser.resize(*size)
    cut = """return [...document.querySelectorAll('.heat th div, #findings .what, html')]
        .filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"""
    assert latest.run(cut) == []
    assert {*LONG} <= {*latest.rows()} & {*latest.texts("#findings .what strong")}


def test_the_verdict_names_the_baseline_and_what_raised(latest):
    verdict, whole = latest.one("#verdict").text, latest.one("main").text
    assert "baseline before, 1 of 20 results changed, and it lacks 1 other finding" in verdict
    assert (verdict.count("2 new"), whole.count("New findings")) == (1, 0)
    assert f"{SUSPECT} on n0 disagrees with its peers" in verdict
    assert latest.texts(".tile") == ["3errors", "2warnings", "0info", "10raised"]
    assert "broken. Fix what raised the exception" in verdict
    latest.cell("broken under default").click()
    assert not re.search("10 error|did not|could not", latest.one("main").text)
    assert latest.selected().endswith(": raised")
    assert "Fix what raised the exception" in latest.one(".detail").text
    latest.one("#verdict .why a").click()
    assert latest.browser.title.startswith("Passed")


def test_both_lists_and_the_page_give_one_verdict(latest, store, daemon, capfd):
    error = found("f" * 16, LONG[0], severity=Severity.ERROR, kind=Kind.SIDE_EFFECT)
    add(store, "waived", [error])
    add(store, "raised", names=["attention", "broken"])
    add(store, "stopped", state=State.CANCELLED)
    latest.one(".back").click()
    assert latest.texts(".outcome")[2] == "✕Failed"
    store.waivers.add_waiver("known", datetime.now(UTC) + timedelta(1), kinds=["side_effect"])
    latest.browser.refresh()
    verdicts = {"stopped": "Incomplete (cancelled)", "raised": "Incomplete", "waived": "Passed"}
    verdicts |= {"night1": "Failed", "before": "Passed"}
    assert [text[1:] for text in latest.texts(".outcome")] == list(verdicts.values())
    assert latest.texts("td:nth-child(7)") == ["0", "0", "0", "✕ 3", "0"]
    for options in ([], ["--server", daemon.address]):
        assert main(["sweeps", *options]) == 0
        rows = [re.split("  +", line) for line in capfd.readouterr().out.splitlines()[1:]]
        assert {row[0]: row[2] for row in rows} == verdicts
        assert [row[4] for row in rows] == ["0", "0", "0", "3", "0"]
    for sweep_id, verdict in verdicts.items():
        latest.follow(f"http://{daemon.http}/sweeps/{sweep_id}")
        assert latest.texts("h1") == verdict.split()[:1]
