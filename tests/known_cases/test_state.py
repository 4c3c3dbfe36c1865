"""Whatever a call changes is a result."""

import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

DTYPES = ("float32", "bfloat16", "float16")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("state")
    return sweep(home, WORKLOADS / "state.py", configs=("default",), processes=1, repeats=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("workload", "kind", "where"),
    [
        ("in_place", "inaccurate", "input 0 after the call"),
        ("step_left_out", "inaccurate", "input 0 after the call: only the other side changes it"),
        ("spoils_its_input", "inaccurate", "input 0 after the call"),
        ("wrong_grad", "inaccurate", "model.bias.grad after the call"),
        ("wrong_momentum", "inaccurate", "optimiser.state[0]['momentum_buffer'] after the call"),
        ("step_from_a_given_grad", "inaccurate", "['params'][0]"),
        ("other_form_in_place", "variant_mismatch", "input 0 after the call"),
        ("racy_buffer", "nondeterministic", "total after the call"),
    ],
)
def test_a_fault_in_state_is_found_and_named(swept, workload, kind, where, dtype):
    (message,) = swept.alarms(workload, kind=kind, dtype=dtype)
    assert where in message


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_an_update_that_rounding_loses_is_a_warning(swept, dtype):
    (found,) = swept.findings("too_small_a_step", dtype=dtype)
    assert (found.kind, found.severity) == ("inaccurate", "warning")
    assert "rounding loses most of it" in found.message


def test_a_float32_step_without_its_weight_decay_is_found(swept):
    (message,) = swept.alarms("no_weight_decay", severity="error")
    assert "the update of input 0" in message


def test_every_honest_twin_is_judged_and_passes(swept):
    honest = [each for each in swept.observations() if each.workload.startswith("honest_")]
    assert {each.status for each in honest} == {"ok"}
    alarms = [alarm for name in {o.workload for o in honest} for alarm in swept.alarms(name)]
    assert alarms == []
    assert None not in [each.error_units for each in honest if each.check == "forward"]
