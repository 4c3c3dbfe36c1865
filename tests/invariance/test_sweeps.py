"""Declared invariances, from a sweep to its explanations, reproducers and tolerances."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from samebits._files import write_files
from samebits.errors import InvalidRequestError
from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.repro import reproduce
from samebits_daemon.inquiry.tolerances import measure_tolerances
from samebits_daemon.report.exports.tolerance_code import snippet
from tests.sweeping import reopened, sweep

HERE = Path(__file__).parent
QUICKLY = {"configs": ("default",), "repeats": 1, "processes": 1}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("invariance")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(home, HERE / "modules.py", **QUICKLY)


@pytest.fixture
def inquiry(home, swept):
    with reopened(home, swept) as inquiry:
        yield inquiry


@pytest.mark.parametrize("workload", ["masked_mean", "encoder", "lstm", "batch_norm", "decoder"])
def test_a_right_module_raises_no_alarm(swept, workload):
    assert swept.alarms(workload, check="variants") == []
    assert swept.observations(workload, check="variants")[0].reason == ""


@pytest.mark.parametrize(
    ("workload", "claims"),
    [
        ("padding_leak", {"padding": "with no padding differs from itself in the padded batch"}),
        ("fourth_row", {"batch_4": "a batch of 4 or 6 differs", "batch_5": "a batch of 5 differs"}),
        ("scaled_in_training", {"training": "differs from inference mode"}),
        ("sees_ahead", {"cache": "differs from one pass"}),
    ],
)
def test_a_broken_invariance_is_an_error(swept, workload, claims):
    found = {each.variant: each.message for each in swept.findings(workload, severity="error")}
    assert found.keys() == claims.keys()
    assert all(claim in found[variant] for variant, claim in claims.items())


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        ("no_rows", "no output has a row for each row"),
        ("no_mask", "no argument says which positions are padding"),
        ("no_padding", "lengths shows no padding"),
        ("other_dim", "mask has shape [2, 12], and the inputs have 2 rows of 4 positions"),
        ("no_cache", "it takes no cache"),
        ("noisy", "depends on random numbers"),
    ],
)
def test_a_declaration_that_does_not_fit_never_passes(swept, workload, reason):
    (observed,) = swept.observations(workload, check="variants")
    assert observed.status == "error"
    assert reason in observed.reason


def test_tolerances_cover_each_form_and_never_a_broken_one(swept, inquiry):
    inquiry.share = (shared := []).append
    found = measure_tolerances(inquiry, match=["decoder", "masked_mean", "sees_ahead"], runs=2)
    rows = {(each.workload, each.variant): each for each in found.tolerances if each.variant}
    assert {form for name, form in rows if name == "masked_mean"} == {"batch", "padding"}
    assert (rows["sees_ahead", "cache"].fault, rows["sees_ahead", "cache"].atol) == (True, None)
    cache = rows["decoder", "cache"]
    assert (cache.against, cache.fresh_runs) == (("plain",), 2)
    assert cache.atol + cache.rtol < 1e-4
    assert bool(cache.atol + cache.rtol) == bool(swept.findings("decoder", variant="cache"))

    exec(snippet("assert_close", found), module := {})
    key = ("decoder", module["torch"].float32, "cache", "default", "cpu")
    assert module["TOLERANCES"][key] == {"atol": cache.atol, "rtol": cache.rtol}

    so_far = {(each.workload, each.variant): each for each in shared[-1].tolerances}
    assert shared[-1].partial
    assert so_far["sees_ahead", "cache"].fault
    assert so_far["decoder", "cache"].atol is None
    assert f"atol={cache.atol:g} and rtol={cache.rtol:g}" in so_far["decoder", "cache"].refusal


def test_the_budget_ends_the_search_and_keeps_the_op(swept, inquiry, monkeypatch):
    def say(doing):
        if doing.startswith("trying"):
            monkeypatch.setattr(inquiry, "is_out_of_time", lambda: True)

    inquiry.say = say
    found = explain(inquiry, *swept.findings("padding_leak"), budget_seconds=3600)
    assert (found.reproduced, found.partial) == (True, True)
    assert found.first_op.name == "aten.native_group_norm"
    assert "The budget ran out while trying" in found.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "doing", "shown"),
    [("explain", "trying", "aten.native_group_norm"), ("tolerances", "checking on", "gave atol=")],
)
def test_an_interrupted_command_prints_what_it_has(home, swept, command, doing, shown):
    subject = swept.findings("padding_leak")[0].id if command == "explain" else "latest"
    with subprocess.Popen(
        [sys.executable, "-m", "samebits_daemon", command, subject],
        env=os.environ | {"SAMEBITS_HOME": str(home)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stderr if doing in line)
        process.send_signal(signal.SIGINT)
        printed = " ".join(process.communicate()[0].split())
    assert process.returncode == 130
    assert shown in printed
    assert f"It was interrupted while {doing}" in printed


def test_a_budget_that_is_spent_at_once_claims_nothing(swept, inquiry):
    found = explain(inquiry, *swept.findings("padding_leak"), budget_seconds=1e-9)
    assert (found.reproduced, found.partial, found.first_op) == (False, True, None)
    with pytest.raises(InvalidRequestError, match="the budget must be above 0"):
        explain(inquiry, *swept.findings("padding_leak"), budget_seconds=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "workload", ["padding_leak", "fourth_row", "scaled_in_training", "sees_ahead"]
)
def test_a_reproducer_shows_it(swept, inquiry, tmp_path, workload):
    finding = swept.findings(workload, severity="error")[0]
    reproducer, files = reproduce(inquiry, finding, shrink=workload == "padding_leak")
    assert reproducer.reproduced, reproducer
    write_files(tmp_path / "repro", files)
    done = subprocess.run([sys.executable, "repro/repro.py"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.slow
def test_hugging_face_models_are_swept_and_reproduced_as_they_come(tmp_path):
    swept = sweep(tmp_path, HERE / "language_models.py", **QUICKLY)
    assert {each.status for each in swept.observations()} == {"ok"}
    errors = {each.workload: each for each in swept.findings() if each.severity != "info"}
    assert errors.keys() == {"no_position_ids", "drops_mask"}
    with reopened(tmp_path, swept) as inquiry:
        assert reproduce(inquiry, errors["no_position_ids"], shrink=False)[0].reproduced
