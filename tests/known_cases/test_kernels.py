"""Workloads that do not run in float64."""

import pytest

from samebits_daemon.report.words import left_out
from samebits_daemon.testing.outcomes import Policy, outcome
from tests.known_cases import WORKLOADS
from tests.sweeping import sweep


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("kernels")
    return sweep(home, WORKLOADS / "kernels.py", configs=("default",), repeats=1, processes=1)


@pytest.mark.parametrize(
    ("way", "dtypes", "computed_in"),
    [
        ("with_reference", 3, "float64"),
        ("with_weights", 3, "float64"),
        ("in_float32", 2, "float32"),
    ],
)
def test_a_wrong_kernel_is_found_and_a_right_one_passes(swept, way, dtypes, computed_in):
    found = swept.findings(f"wrong_{way}", kind="inaccurate", severity="error")
    assert len(found) == 2 * dtypes  # forward and backward
    assert all(f"the {computed_in} reference" in each.message for each in found)
    assert swept.findings(f"right_{way}") == []
    assert {
        (o.check, o.status, o.error_units is None) for o in swept.observations(f"right_{way}")
    } == {
        ("forward", "ok", False),
        ("backward", "ok", False),
        ("gradcheck", "unsupported", True),
    }


def test_a_float32_reference_has_a_floor(swept):
    assert swept.alarms("cancels_in_float32", severity="error") == []


def test_no_reference_is_a_problem_that_says_what_to_add(swept):
    problems = {problem.split()[3]: problem for problem in swept.report.sweep.problems}
    assert problems.keys() == {"float32_only", "narrow_only", "other_weights"}
    assert all("reference=" in each and '"accuracy"' in each for each in problems.values())
    assert "AssertionError: unsupported dtype (kernels.py, line" in problems["float32_only"]
    assert "does not use bias" in problems["other_weights"]


def test_it_fails_its_own_test_and_no_other(swept):
    def verdict(workload):
        policy = Policy.of("error", ["unsupported"])
        return outcome(workload, swept.report, swept.all_observations, policy, "").verdict

    assert (verdict("float32_only"), verdict("skipped")) == ("failed", "passed")


def test_the_report_counts_what_has_no_verdict(swept):
    assert swept.findings("skipped") == []
    ran = [o for o in swept.observations(status="ok") if o.check != "gradcheck"]
    unjudged = sum(each.error_units is None for each in ran)
    assert unjudged >= 9
    assert left_out(swept.report.sweep) == [f"{unjudged} got no accuracy verdict"]
