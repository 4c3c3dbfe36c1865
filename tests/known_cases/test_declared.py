"""A `same_as` or a `batch_dim` is checked without being asked for."""

import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("declared")
    return sweep(home, WORKLOADS / "declared.py", configs=("default",), repeats=2, processes=1)


@pytest.mark.parametrize("form", ["same_as", "rows", "resumption", "random_rows", "own_weights"])
def test_a_right_form_passes(swept, form):
    assert len(swept.observations(f"right_{form}", check="variants", status="ok")) == 3
    assert swept.alarms(f"right_{form}") == []


@pytest.mark.parametrize(
    "form", ["same_as", "rows", "resumption", "draws_alone", "random_rows", "own_weights"]
)
def test_a_wrong_form_is_an_error_in_each_dtype(swept, form):
    found = swept.findings(f"wrong_{form}", severity="error")
    assert {(each.kind, each.dtype) for each in found} == {
        ("variant_mismatch", dtype) for dtype in ("float32", "bfloat16", "float16")
    }
    assert swept.findings(f"wrong_{form}", kind="nondeterministic") == []


@pytest.mark.parametrize("workload", ["undeclared", "skipped"])
def test_other_workloads_get_no_variants(swept, workload):
    assert {each.check for each in swept.observations(workload)} == {
        "forward",
        "backward",
        "gradcheck",
    }


def test_rows_that_decide_how_much_is_drawn_are_a_gap(swept):
    seen = swept.observations("draws_by_row", check="variants")
    assert [(each.status, "random numbers" in each.reason) for each in seen] == [
        ("unsupported", True)
    ] * 3
