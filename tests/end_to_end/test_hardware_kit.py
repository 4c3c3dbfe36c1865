"""The kit on a CPU, with no network, in a Python that has only torch."""

import subprocess
import time

import pytest

from tests.hardware.kit import run
from tests.hardware.kit.build import build
from tests.inquiry.repro.torch_only_python import TorchOnlyPython


@pytest.mark.slow
def test_it_is_small_runs_offline_and_says_what_did_not_run(tmp_path):
    build(kit := tmp_path / "kit.pyz")
    assert kit.stat().st_size < 60 << 20
    offline = [
        "unshare",
        "--map-root-user",
        "--net",
        TorchOnlyPython(tmp_path / "bare").python,
        kit,
    ]
    steps = [f"--step={step}" for step in ("tests", "card", "trace", "gate")]
    done = subprocess.run([*offline, *steps], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done
    report = (tmp_path / "samebits-hardware-report.md").read_text()
    assert "| tests | - | 0 | not run: torch sees no card |" in report
    assert all(f"| {step} | 0 |" in report for step in ("card", "trace", "gate")), report
    assert all(
        words in report for words in ("Passed: no finding", "| Identical: ", "| healthy: 1 ")
    )


def test_no_step_runs_while_another_process_uses_a_card(tmp_path):
    cards = [{"id": "nvidia:GPU-1", "used_by": "python (pid 7)"}]
    outcomes = run.run_steps(run.STEPS, tmp_path, time.monotonic() + 600, cards)
    assert {each.result for each in outcomes} == {
        "not run: nvidia:GPU-1 is in use by python (pid 7)"
    }
    assert run.exit_status(outcomes, True) == 3


def test_a_step_that_outlasts_the_limit_is_stopped(tmp_path):
    assert run.execute(["sleep", "600"], tmp_path / "step", time.monotonic()) is None


@pytest.mark.parametrize(
    ("statuses", "has_cards", "expected"),
    [
        ({"tests": 0, "quick": 0, "opinfo-forward": 1}, True, 0),
        ({"tests": 0, "gate": 1}, True, 1),
        ({"tests": 1, "quick": None}, True, 1),
        ({"tests": 0, "quick": 3}, True, 3),
        ({"tests": 0, "stress": None}, True, 3),
        ({"tests": 0, "stress": 3}, True, 3),
        ({"quick": 0}, False, 3),
    ],
)
def test_the_exit_status(statuses, has_cards, expected):
    outcomes = [run.Outcome(step, "", status) for step, status in statuses.items()]
    assert run.exit_status(outcomes, has_cards) == expected
