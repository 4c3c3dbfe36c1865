import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

DTYPES = {"float32", "bfloat16", "float16"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("captured")
    return sweep(home, WORKLOADS / "captured.py", configs=("default",), repeats=2)


@pytest.mark.parametrize(
    "workload",
    [
        "plain",
        "recurrent",
        "tokens",
        "checkpointed",
        "custom",
        "two_forms",
        "reentrant",
        "right_redraw",
    ],
)
def test_captured_weights_are_frozen_converted_and_gradient_checked(swept, workload):
    seen = swept.observations(workload)
    assert {(each.status, each.reason) for each in seen} == {("ok", "")}
    assert {each.dtype for each in seen if each.check == "gradcheck"} == DTYPES
    assert swept.findings(workload, kind="inaccurate") == swept.alarms(workload) == []


@pytest.mark.parametrize("workload", ["train", "scheduled", "by_hand", "scaled_in_place"])
def test_a_function_that_cannot_be_differentiated_again_gets_no_gradient_check(swept, workload):
    seen = {(each.check, each.status) for each in swept.observations(workload)}
    assert seen - {("variants", "ok")} == {("forward", "ok")}
    assert swept.alarms(workload) == []
    notes = swept.report.sweep.notes
    assert any(workload in note and "weights are not checked" in note for note in notes)


@pytest.mark.parametrize(
    "workload", ["moves_its_model", "twin_without_gradients", "copied_twin", "staged", "compiled"]
)
def test_other_usual_code_passes(swept, workload):
    assert {(each.status, each.reason) for each in swept.observations(workload)} == {("ok", "")}
    assert swept.alarms(workload) == []


@pytest.mark.parametrize(
    ("workload", "kind"),
    [
        ("wrong_weight_gradient", "gradcheck_failed"),
        ("wrong_redraw", "gradcheck_failed"),
        ("wrong_form", "variant_mismatch"),
    ],
)
def test_a_wrong_gradient_of_a_captured_weight_is_found_and_named(swept, workload, kind):
    found = swept.findings(workload, kind=kind, severity="error")
    assert {each.dtype for each in found} == DTYPES
    assert all(" scale" in each.message for each in found)
