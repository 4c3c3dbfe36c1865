import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from samebits import Kind, Report, Severity, State, Status
from samebits.records import Change, ConfigSummary, Coverage, Diff, Uncompared, Waiver
from samebits_daemon.report.terminal import sections
from samebits_daemon.report.terminal.diff import diff_text
from samebits_daemon.report.terminal.listings import devices_text, sweeps_text, waivers_text
from samebits_daemon.report.terminal.screen import Screen
from samebits_daemon.report.terminal.sweep import report_text
from samebits_daemon.report.verdicts import verdict_of
from tests.report.reports import console, crowd, gap, report
from tests.store.examples import NOON, device, finding


def prose(report, **options):
    return " ".join(report_text(report, console(), **options).split())


def monitored(big):
    """The same report with as many absent devices, waivers and differences from a baseline."""
    names = [each.workload for each in big.findings]
    waivers = [Waiver(id=f"{n:08x}", reason=name, expires_at=NOON) for n, name in enumerate(names)]
    diff = Diff(
        before="0a1b2c3d",
        after=big.sweep.id,
        compared=9000,
        changed=big.findings,
        new=big.findings,
        gone=big.findings,
        environment=tuple(Change(name=n, before=n, after=n, devices=(n, n)) for n in names),
        uncompared=tuple(Uncompared(reason=n, count=1, workloads=(n,)) for n in names),
    )
    waived = (replace(f, waiver=w.id) for f, w in zip(big.findings, waivers, strict=True))
    return replace(
        big,
        sweep=replace(big.sweep, absent=big.devices),
        findings=(*(replace(each, new=True) for each in big.findings), *waived),
        diff=diff,
        waivers=tuple(waivers),
    )


def diff_of(big, out, **options):
    return diff_text(big.diff, (big.sweep, big.sweep), big.waivers, out, **options)


def test_a_small_report_in_full():
    findings = [
        finding("a", error_units=2.0, message="Mild."),
        finding("b", error_units=9.0, message="The worst race."),
        finding("c", kind=Kind.INACCURATE, severity=Severity.ERROR, message="Far off."),
        finding("d", kind=Kind.INACCURATE, severity=Severity.INFO, workload="pool", undecided=True),
        finding("e", kind=Kind.DEVICE_MISMATCH, severity=Severity.INFO),
    ]
    devices = [device(), device("b/cpu", architecture="avx2")]
    small = report(findings, [gap(Status.REFUSED, "no\n  way")], devices, notes=("Harmless.",))
    first, rest = report_text(small, console()).split("\n", 1)
    assert re.fullmatch(r"sweep    3f9a1c27, 2026-01-0\d \d\d:\d\d, finished in 41 s", first)
    assert rest.splitlines() == [
        "suite    quick: 34 workloads, 96 cases, 3 runs in each of 2 processes",
        "devices  a/cpu (reference), Xeon, torch 2.13.0+cpu",
        "         b/cpu, Xeon (avx2), torch 2.13.0+cpu",
        "",
        "                               runs  differ from        errors/",
        "config           ok  gaps  differed    reference  warnings/info",
        "default  200 of 201     1  4 of 200    40 of 100          1/2/2",
        "",
        "error    c inaccurate: matmul",
        "  Far off.",
        "warning  b nondeterministic: matmul (worst of 2 findings)",
        "  The worst race.",
        "",
        "info     no accuracy verdict: 1 finding in pool",
        "info     device_mismatch within rounding: 1 finding in matmul",
        "gap      1 refused in matmul: no way",
        "note     Harmless.",
        "",
        "Failed: 1 finding at or above error in 200 ok observations; 1 refused. Not",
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


@pytest.mark.parametrize("size", [1, 60])
@pytest.mark.parametrize("text", ["w", "long words " * 90], ids=["short", "long"])
def test_so_does_one_with_a_baseline_and_so_does_a_diff(size, text):
    big = monitored(crowd(size, text))
    for drawn, more in (
        (report_text(big, console()), {"absent", "baseline", "waived", "config", "problem"}),
        (diff_of(big, console()), {"before", "after"}),
    ):
        lines = drawn.splitlines()
        assert len(lines) <= 40
        assert max(map(cell_len, lines)) <= 80
        assert {"changed", "gone", "uncompared", *more} <= {line.split(" ")[0] for line in lines}


def test_new_findings_come_first_and_every_id_can_be_copied():
    known = [finding(f"{number:016x}", workload=f"w{number}") for number in range(100)]
    young = finding("f" * 16, workload="young" * 40, new=True)
    text = report_text(report([*known, young]), console(40))
    assert f"warning  {young.id} new " in text
    assert text.index(young.id) < text.index(known[0].id)
    everything = prose(report(known), everything=True)
    assert all(each.id in everything for each in known)


def test_forms_within_rounding_come_with_their_size_and_id():
    close = {"kind": Kind.VARIANT_MISMATCH, "severity": Severity.INFO, "max_abs": 3e-7}
    findings = [
        finding(id, variant=form, error_units=units, **close)
        for id, form, units in [
            ("a1", "strided", 0.5),
            ("a2", "strided", 2.0),
            ("a3", "split", 1.0),
        ]
    ]
    text = prose(report(findings))
    assert "form a2 matmul, strided: up to 3e-07, 2 error units form a3 matmul, split" in text
    assert "Not shown: 1 finding." in text


def test_what_is_left_out_takes_the_plural_on_its_noun():
    figures = sections.figures(Screen(console(), everything=False), "accuracy", ["a", "b"])
    assert figures.left_out() == "2 figures of accuracy"


def test_long_names_keep_the_ends_that_tell_them_apart():
    names = [f"{'decoder.' * 20}{end}" for end in ("query", "value")]
    text = prose(report([finding(name[-5:-1], workload=name) for name in names]))
    assert "decoder.query" in text
    assert "decoder.value" in text


def test_a_workload_that_raised_is_not_called_an_error():
    text = prose(report(gaps=[gap(Status.ERROR, "ValueError: no")]))
    assert "gap 1 raised in matmul: ValueError: no" in text
    assert text.endswith(
        "Incomplete: no finding at or above error in 200 ok observations; 1 raised."
    )


def test_absent_devices_are_named():
    cards = [device(f"n{number}/card", model="H100") for number in range(9)]
    assert "absent n0/card, H100, last seen on n0" in prose(report(absent=tuple(cards[:1])))
    assert "n3/card and 5 more" in prose(report(absent=tuple(cards)))
    assert "See it all" in prose(report(absent=tuple(cards)))
    assert "n8/card" in prose(report(absent=tuple(cards)), everything=True)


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
            "Incomplete: no finding at or above error in 200 ok observations; 1 crashed",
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
    big = monitored(crowd(2, hostile, error=hostile, schedule=hostile))
    yield diff_of(big, out, **options)
    yield waivers_text(out, big.waivers, NOON)
    yield report_text(big, out, **options)
    yield sweeps_text(out, [verdict_of(big.sweep, big.findings)])
    yield devices_text(out, big.devices, [hostile], [hostile])


def test_markup_stays_text_and_escapes_are_shown():
    for text in texts("[red]a[/b]:smile:\x1b[2J", console(force_terminal=True), everything=True):
        assert r"[red]a[/b]:smile:\x1b[2J" in text
        assert "\x1b[2J" not in text


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.text(st.characters(), max_size=30), st.integers(40, 110))
def test_no_text_brings_a_control_character_to_the_terminal(hostile, width):
    for text in texts(hostile, console(width)):
        assert text.replace("\n", "").isprintable()
