import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

DTYPES = {"float32", "bfloat16", "float16"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("captured")
    return sweep(home, WORKLOADS / "captured.py", configs=("default",), repeats=2)


@pytest.mark.parametrize(
    "workload", ["plain", "recurrent", "tokens", "checkpointed", "custom", "two_forms"]
)
def test_captured_weights_are_frozen_converted_and_gradient_checked(swept, workload):
    seen = swept.observations(workload)
    assert {(each.status, each.reason) for each in seen} == {("ok", "")}
    assert {each.dtype for each in seen if each.check == "gradcheck"} == DTYPES
    assert swept.findings(workload, kind="inaccurate") == swept.alarms(workload) == []


def test_a_training_step_starts_from_the_same_weights_each_time(swept):
    assert [(each.check, each.status) for each in swept.observations("train")] == [
        ("forward", "ok")
    ]
    assert swept.findings("train") == []


@pytest.mark.parametrize(
    ("workload", "kind"),
    [("wrong_weight_gradient", "gradcheck_failed"), ("wrong_form", "variant_mismatch")],
)
def test_a_wrong_gradient_of_a_captured_weight_is_found_and_named(swept, workload, kind):
    found = swept.findings(workload, kind=kind, severity="error")
    assert {each.dtype for each in found} == DTYPES
    assert all(" scale" in each.message for each in found)
