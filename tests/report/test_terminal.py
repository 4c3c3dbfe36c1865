import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from samebits import Kind, Report, Severity, State, Status
from samebits.records import ConfigSummary, Coverage
from samebits_daemon.report.listings import devices_text, sweeps_text
from samebits_daemon.report.terminal import report_text
from tests.report.reports import console, crowd, gap, report
from tests.store.examples import device, finding


def prose(report, **options):
    return " ".join(report_text(report, console(), **options).split())


def test_a_small_report_in_full():
    findings = [
        finding("a", error_units=2.0, message="Mild."),
        finding("b", error_units=9.0, message="The worst race."),
        finding("c", kind=Kind.INACCURATE, severity=Severity.ERROR, message="Far off."),
        finding("d", kind=Kind.INACCURATE, severity=Severity.INFO, workload="pool"),
        finding("e", kind=Kind.DEVICE_MISMATCH, severity=Severity.INFO),
    ]
    devices = [device(), device("b/cpu", architecture="avx2")]
    small = report(findings, [gap(Status.REFUSED, "no\n  way")], devices, notes=("Harmless.",))
    first, rest = report_text(small, console()).split("\n", 1)
    assert re.fullmatch(r"sweep    3f9a1c27, 2026-01-0\d \d\d:\d\d, complete in 41 s", first)
    assert rest.splitlines() == [
        "suite    quick: 34 workloads, 96 cases, 3 runs in each of 2 processes",
        "devices  a/cpu (reference), Xeon, torch 2.13.0+cpu",
        "         b/cpu, Xeon (avx2), torch 2.13.0+cpu",
        "",
        "                               runs  differ from        errors/",
        "config           ok  gaps  differed    reference  warnings/info",
        "default  200 of 201     1  4 of 200    40 of 100          1/2/2",
        "",
        "error    inaccurate: matmul",
        "  Far off.",
        "warning  nondeterministic: matmul (worst of 2 findings)",
        "  The worst race.",
        "",
        "info     no accuracy verdict: 1 finding in pool",
        "info     device_mismatch within rounding: 1 finding in matmul",
        "gap      1 refused in matmul: no way",
        "note     Harmless.",
        "",
        "Failed: 1 finding at or above error in 200 ok observations; 1 could not run. Not",
        "shown: 3 findings.",
        "See it all: samebits show 3f9a1c27 --all",
    ]


@pytest.mark.parametrize("size", [1, 5, 2000])
@pytest.mark.parametrize(
    "text", ["w", "long words " * 90, "漢字" * 300], ids=["short", "long", "wide"]
)
@pytest.mark.parametrize("error", ["", "why " * 500], ids=["complete", "failed"])
def test_any_report_fits_a_screen_and_keeps_every_section(size, text, error):
    big = crowd(size, text, error=error, state=State.FAILED if error else State.COMPLETE)
    lines = report_text(big, console()).splitlines()
    assert len(lines) <= 40
    assert max(map(cell_len, lines)) <= 80
    assert {"config", "gap", "problem", "note"} <= {line.split(" ")[0] for line in lines}


def test_all_leaves_nothing_out():
    text = prose(crowd(60, "w"), everything=True)
    for number in range(60):
        for what in ("message", "reason", "problem", "note"):
            assert f"{what} w {number}." in text
        assert f"w {number}/cpu" in text
    assert "--all" not in text


def test_a_message_that_was_cut_says_how_to_see_it():
    long = report([finding(message="word " * 500 + "END")])
    assert prose(long, server="host:1").endswith("samebits show 3f9a1c27 --all --server host:1")
    assert "END" in prose(long, everything=True)


def test_a_common_kind_does_not_hide_a_rare_one():
    races = [finding(str(number), workload=f"w{number}") for number in range(100)]
    assert "Rare." in prose(report([*races, finding(kind=Kind.NOT_REENTRANT, message="Rare.")]))


def test_info_findings_are_spelt_out_when_they_fail_the_run():
    minor = report([finding(severity=Severity.INFO, kind=Kind.CONFIG_MISMATCH, message="Tiny.")])
    assert "Tiny." not in prose(minor)
    assert "Tiny. Failed: 1 finding at or above info" in prose(minor, fail_on=Severity.INFO)


def test_many_devices_are_grouped():
    cards = [device(f"n{n // 8}/{n}", vendor="amd", model="MI300X") for n in range(512)]
    text = prose(report(devices=[device(), *cards]))
    assert "a/cpu (reference), Xeon, torch 2.13.0+cpu 512 on 64 nodes, MI300X" in text


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({}, "Passed: no finding at or above error in 200 ok observations."),
        (
            {"gaps": [gap()]},
            "Incomplete: no finding at or above error in 200 ok observations; 1 did",
        ),
        ({"problems": ("A card is missing.",)}, "observations; 1 problem."),
        ({"state": State.CANCELLED}, "observations; the sweep was cancelled."),
        ({"state": State.FAILED, "ok": 0}, "Incomplete: nothing was checked."),
        ({"state": State.REJECTED, "ok": 0}, "Rejected: nothing was checked."),
        (
            {"state": State.RUNNING, "phase": "freezing"},
            "Not finished: the sweep is running (freez",
        ),
    ],
)
def test_only_what_ran_passes(fields, verdict):
    text = prose(report(**fields))
    assert verdict in text
    assert ("Passed" in text) == (not fields)


def test_nothing_compared_is_a_dash_and_not_a_zero():
    lost = ConfigSummary(name="lost", coverage=Coverage(planned=4, lost=4))
    assert "lost 0 of 4 4 - 0/0/0" in prose(Report(sweep=replace(report().sweep, configs=(lost,))))


def texts(hostile, out, **options):
    big = crowd(2, hostile, error=hostile, schedule=hostile)
    yield report_text(big, out, **options)
    yield sweeps_text(out, [big.sweep])
    yield devices_text(out, big.devices, [hostile], [hostile])


def test_markup_stays_text_and_escapes_are_shown():
    for text in texts("[red]a[/b]:smile:\x1b[2J", console(force_terminal=True), everything=True):
        assert r"[red]a[/b]:smile:\x1b[2J" in text
        assert "\x1b[2J" not in text


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.text(st.characters(), max_size=30), st.integers(40, 110))
def test_no_text_brings_a_control_character_to_the_terminal(hostile, width):
    for text in texts(hostile, console(width)):
        assert text.replace("\n", "").isprintable()
