"""Which sweeps pass a test."""

import os
import warnings
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import samebits
from samebits import Check, Finding, Kind, Observation, Report, Severity, State, Status, Sweep
from samebits_daemon.testing import functions, sweeping
from samebits_daemon.testing.outcomes import Policy, outcome

SWEEP = Sweep(id="0123", state=State.COMPLETE, created_at=datetime.now(UTC))
WHAT = {"suite": "s", "workload": "abs", "dtype": "float32", "check": Check.FORWARD, "config": "c"}
OK = Observation(device="cpu", status=Status.OK, **WHAT)
RACE = Finding(
    id="f00d",
    kind=Kind.NONDETERMINISTIC,
    severity=Severity.WARNING,
    devices=("cpu",),
    message="it\x1b[2J\nraces",
    **WHAT,
)


def gap(status, **fields):
    return replace(OK, status=Status(status), reason="why", **fields)


def judged(observations, *findings, fail_on="error", allow=(), **sweep):
    report = Report(sweep=replace(SWEEP, **sweep), findings=findings)
    return outcome("abs", report, observations, Policy.of(fail_on, allow), "samebits explain")


@pytest.mark.parametrize("status", ["error", "crashed", "timeout", "lost"])
def test_what_broke_fails_whatever_is_allowed(status):
    found = judged([OK, gap(status)], allow=["refused", "unsupported"])
    assert found.verdict == "failed"
    assert f"{status}: forward, float32, on cpu under c: why" in found.text


def test_what_was_declined_passes_only_if_that_is_allowed_and_something_ran_on_each_device():
    assert judged([OK, gap("refused")], allow=["unsupported"]).verdict == "declined"
    assert judged([OK, gap("refused")], allow=["refused"]).verdict == "passed"
    assert judged([OK, gap("refused", device="card")], allow=["refused"]).verdict == "failed"
    assert judged([]).verdict == "declined"


def test_a_sweep_that_is_not_whole_fails():
    assert judged([OK], problems=("A card is invisible.",)).verdict == "failed"
    assert judged([OK], state=State.CANCELLED).verdict == "failed"
    assert "Ray is gone" in judged([], state=State.FAILED, error="Ray is gone").text


def test_a_warning_is_told_and_fails_on_request_unless_it_is_waived_or_anothers():
    found = judged([OK], RACE)
    assert found.verdict == "passed"
    assert found.warning.splitlines()[1:] == [
        r"warning nondeterministic f00d: it\x1b[2J races",
        "Find the cause: samebits explain f00d",
    ]
    assert judged([OK], RACE, fail_on="warning").verdict == "failed"
    for other in (replace(RACE, waiver="1"), replace(RACE, workload="other")):
        found = judged([OK], other, fail_on="warning")
        assert (found.verdict, found.warning) == ("passed", "")


@pytest.fixture
def sweeps_give(monkeypatch):
    def give(observations, *findings):
        def sweep_suite(_suite, request, *_, **__):
            gaps = tuple(each for each in observations if each.status != "ok")
            report = Report(sweep=replace(SWEEP, request=request), gaps=gaps, findings=findings)
            return sweeping.SuiteResult(report, observations, "samebits explain")

        monkeypatch.setattr(functions, "sweep_suite", sweep_suite)
        monkeypatch.setattr(functions, "uninstalled_modules", list)

    return give


def test_check_raises_on_a_gap_and_on_a_named_check_that_did_not_apply(sweeps_give):
    sweeps_give([OK, gap("unsupported")])
    with pytest.raises(samebits.CheckFailedError, match=r"give allow=\['unsupported'\]"):
        samebits.check(abs, 1)
    assert samebits.check(abs, 1, allow="unsupported").exit_status() == 0

    sweeps_give([OK])
    with pytest.raises(samebits.CheckFailedError, match="backward was asked for"):
        samebits.check(abs, 1, checks=["forward", "backward"])
    assert samebits.check(abs, 1, checks="backward", raise_exception=False).exit_status() == 3


def test_check_warns_at_the_callers_line(sweeps_give):
    sweeps_give([OK], RACE)
    with warnings.catch_warnings(record=True, action="always") as said:
        samebits.check(abs, 1)
    assert [(each.category, each.filename) for each in said] == [
        (samebits.FindingWarning, __file__)
    ]


def test_kept_stores_go_once_they_are_both_old_and_many(tmp_path):
    def kept_after_adding(names, days):
        for name in names:
            (database := tmp_path / name / "store.sqlite").parent.mkdir()
            database.touch()
            os.utime(database, (0, database.stat().st_mtime - days * 86400))
        sweeping._prune(tmp_path)
        return {each.name for each in tmp_path.iterdir()}

    assert kept_after_adding(["old"], days=30) == {"old"}
    recent = {str(number) for number in range(25)}
    assert kept_after_adding(recent, days=0.5) == recent
