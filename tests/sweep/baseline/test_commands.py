"""`diff`, `baseline` and `waive`, and what `--baseline` takes from its sweep."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from samebits import Check, Kind, Severity, State, Status, SweepRequest
from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Coverage
from samebits_daemon.cli import main
from samebits_daemon.cli.commands.waive import parse_expiry
from samebits_daemon.sweep.lifecycle import finish, submit
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite
from tests.sweep.baseline.stored import device, found, saw


@pytest.fixture
def samebits(archive, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")

    def run(*arguments, status=0):
        assert main(arguments) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else " ".join((out + err).split())

    return run


def test_diff_shows_each_part_and_a_waiver_can_name_its_drift(archive, samebits):
    mended, young = found(workload="x"), found(Kind.NONDETERMINISTIC, Severity.WARNING)
    before = archive.sweep(saw(0), saw(0, workload="x"), findings=[mended])
    after = [saw(9000), saw(0, workload="x", error_units=0.0), saw(0, workload="y")]
    archive.sweep(*after, findings=[young], devices=[device(torch="3")])
    (drift,) = samebits("diff", before[:8], "latest", "--json", status=1)["diff"]["changed"]
    text = samebits("diff", before, "latest", status=1)
    for part in (
        "changed torch: 2.13.0+cpu -> 3, on a/cpu",
        f"error {drift['id']} drift: w",
        f"warning {young.id} new nondeterministic: w",
        "gone 1 finding in x (inaccurate)",
        "uncompared 1: the earlier sweep did not run this case (y; default; a/cpu)",
        "Failed: 1 of 2 observations drifted; 1 new finding, 1 gone; 1 finding at or above error",
    ):
        assert part in text
    assert mended.id in samebits("diff", before, "latest", "--all", status=1)

    samebits("waive", drift["id"][:8], "--reason", "the [b]upgrade", "--expires", "1d")
    assert ": the [b]upgrade" in samebits("diff", before, "latest")
    samebits("diff", before, "latest", "--fail-on", "warning", status=1)


def test_comparing_nothing_is_never_no_change(archive, samebits):
    before, after = (archive.sweep(saw(0, workload=name)) for name in "xy")
    assert "Incomplete: nothing was compared." in samebits("diff", before, after, status=3)
    archive.sweep(saw(0, workload="y"), request={"baseline": before})
    assert "Nothing could be compared with baseline" in samebits("show", status=3)
    assert "no sweep 'nope'" in samebits("diff", "nope", after, status=2)


def test_a_sweep_that_can_no_longer_run_a_case_is_not_clean(archive, samebits):
    before = archive.sweep(saw(0), saw(0, workload="x"))
    archive.sweep(saw(0), saw(workload="x", status=Status.REFUSED), request={"baseline": before})
    assert "x on a/cpu could not be compared" in samebits("show", status=3)


def test_pinning_listing_and_unpinning(archive, samebits):
    assert "No baseline is pinned" in samebits("baseline")
    first, second = (archive.sweep(saw(units), schedule="nightly") for units in (0, 1))
    assert f"Pinned sweep {first} as the baseline of nightly." in samebits("baseline", first)
    assert samebits("diff", "nightly", "latest", "--json")["diff"]["before"] == first
    assert f"in place of {first}" in samebits("baseline", "latest")
    assert "No schedule named 'weekly'" in samebits("baseline", second, "--schedule", "weekly")
    assert f"nightly {second}" in samebits("baseline")
    assert "choose with --schedule" in samebits("baseline", second, "--unpin", status=2)
    assert "not the baseline" in samebits("baseline", first, "--unpin", status=2)
    samebits("baseline", "--unpin", status=2)
    samebits("baseline", "--unpin", "--schedule", "weekly")
    samebits("baseline", second, "--unpin")
    assert samebits("baseline", "--json")["baselines"] == []


def test_a_waiver_passes_the_run_and_shows_in_its_report(archive, samebits):
    archive.sweep(saw(0), findings=[found()])
    assert f"error {found().id} new inaccurate: w" in samebits("show", status=1)
    why = ("--reason", "bug 7\x1b[2J", "--expires", "30d")
    assert "covers 0 findings" in samebits("waive", "--config", "defualt", *why)
    waiver = samebits("waive", "--kind", "inaccurate", "--match", "w*", *why, "--json")["waiver"]
    text = samebits("show")
    assert f"waived 1 finding in w, by {waiver['id']} until" in text
    assert r": bug 7\x1b[2J" in text
    assert "Passed: no finding at or above error in 1 ok observation; 1 finding waived." in text
    assert r"kind inaccurate; workload w* bug 7\x1b[2J" in samebits("waive", "--list")
    samebits("waive", "--remove", waiver["id"])
    samebits("show", status=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--match w --reason x", "needs --reason and --expires"),
        ("--reason x --expires 1d", "what it covers"),
        ("--match w --reason x --expires soon", "30d"),
        ("--match w --reason x --expires 0d", "is past"),
        ("--match w --reason x --expires 2030-02-30", "not a usable time"),
        ("--match w --reason x --expires 99999999999w", "not a usable time"),
        ("--list --match w", "stand alone"),
        ("--remove 12", "no waiver"),
    ],
)
def test_bad_waivers(samebits, arguments, words):
    assert words in samebits("waive", *arguments.split(), status=2)


def test_an_expiry_is_a_span_or_a_local_date_to_its_end(monkeypatch):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        texts = ("2w", "2030-03-04", "2030-03-04 12:00", "2030-03-04T12:00Z")
        found = [f"{parse_expiry(text, now).astimezone(UTC):%m-%d %H:%M}" for text in texts]
    time.tzset()
    assert found == ["01-15 00:00", "03-04 21:59", "03-04 10:00", "03-04 12:00"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text("old = 1")
    return tmp_path / "mine.py"


@pytest.fixture
def baseline(archive, file):
    request = SweepRequest(
        suites=(str(file),),
        configs=("prod", "threads=1"),
        checks=(Check.FORWARD,),
        dtypes=("bfloat16",),
        match=("conv*",),
        devices=("cpu",),
    )
    sweep = submit(
        archive.store, make_plan(request, archive.store, configs={"prod": {"tf32": True}})
    )
    return finish(archive.store, replace(sweep, coverage=Coverage(ok=1)), State.COMPLETE)


def test_a_bare_request_runs_what_its_baseline_ran_as_it_is_written_now(archive, baseline, file):
    file.write_text("new = 2")
    plan = make_plan(SweepRequest(baseline="latest"), archive.store)
    assert plan.request == replace(baseline.request, baseline=baseline.id)
    assert (plan.suites[0].source, plan.configs[0].flags) == (b"new = 2", {"tf32": True})

    daemon = {"suites": {"mine": read_suite(file)}, "configs": {"prod": {"tf32": False}}}
    plan = make_plan(SweepRequest(baseline="latest"), archive.store, **daemon)
    assert plan.configs[0].flags == {"tf32": False}
    with pytest.raises(InvalidRequestError, match="unknown suite 'mine'"):
        make_plan(SweepRequest(baseline="latest"), archive.store, suites={})
    file.unlink()
    with pytest.raises(InvalidRequestError, match=f"--cases-from {baseline.id}"):
        make_plan(SweepRequest(baseline="latest"), archive.store)


def test_a_named_suite_runs_whole_and_a_schedule_inherits_nothing(archive, baseline, file):
    request = SweepRequest(suites=(str(file),), baseline=baseline.id, checks=(Check.BACKWARD,))
    asked = make_plan(request, archive.store).request
    assert (asked.match, asked.devices, asked.checks) == ((), (), (Check.BACKWARD,))
    assert (asked.configs, asked.dtypes) == (("prod", "threads=1"), ("bfloat16",))
    asked = make_plan(request, archive.store, inherit=False).request
    assert (asked.configs, asked.dtypes) == ((), ())
    with pytest.raises(NotFoundError):
        make_plan(SweepRequest(baseline="nope"), archive.store)
