import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

STOPS = ["straight_through", "detach", "data", "item", "no_grad", "inference_mode"]
STOPS += ["in_place", "set_data", "requires_grad", "first_order", "copy", "gumbel"]
STOPS += ["vmap", "write_through_data"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home, checks = tmp_path_factory.mktemp("stopped"), ("gradcheck", "gradgradcheck")
    return sweep(home, WORKLOADS / "stopped.py", configs=("default",), checks=checks, processes=1)


@pytest.mark.parametrize("stop", STOPS)
def test_a_stopped_gradient_passes_both_gradchecks_in_each_dtype(swept, stop):
    assert [each.status for each in swept.observations(f"right_{stop}")] == ["ok"] * 6
    assert swept.findings(f"right_{stop}") == []


@pytest.mark.parametrize("stop", STOPS)
def test_it_hides_no_wrong_gradient_beside_it_and_skipping_is_not_advised(swept, stop):
    found = swept.findings(f"wrong_{stop}", check="gradcheck")
    assert [(each.kind, each.severity) for each in found] == [("gradcheck_failed", "error")] * 3
    assert not any("skip" in each.message for each in found)


def test_a_stop_in_torchscript_is_never_an_error(swept):
    assert {each.status for each in swept.observations("right_script")} <= {"ok", "unsupported"}
    assert swept.findings("right_script", kind="gradcheck_failed") == []


@pytest.mark.parametrize(
    ("size", "advised"), [("rounding", True), ("fault", False), ("nan", False)]
)
def test_a_nondet_tol_is_advised_only_within_rounding(swept, size, advised):
    (found,) = swept.findings(f"unsteady_{size}", check="gradcheck", kind="not_reentrant")
    assert (found.nondet_tol is not None, "leaves a margin" in found.message) == (advised, advised)
