"""Errors outside the largest element."""

import re

import pytest

from samebits import Severity
from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

DTYPES = ("float32", "bfloat16", "float16")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("small")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(home, WORKLOADS / "small_errors.py", configs=("default",), processes=1, repeats=2)


def error(swept, workload, dtype, kind="inaccurate"):
    name = f"{workload}.{dtype}" if workload == "lost_update" else workload
    (found,) = swept.findings(name, dtype=dtype, kind=kind, severity=Severity.ERROR)
    return found


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("workload", "where"),
    [
        ("softmax_tail", r"elements of output, whose sizes should be \S+ to \S+ and are zero"),
        ("gradient_tail", r"of gradient of input 0, whose sizes should be \S+ to \S+ and are zero"),
        ("gelu_tail", "and are zero"),
        ("faint_rows", "all at index 5, 20 of dimension 0"),
        ("faint_channel", "all at index 6 of dimension 1"),
        ("lost_update", ""),
        ("scaled", ""),
        ("shifted", ""),
        ("softmax_too_large", ""),
    ],
)
def test_a_fault_is_an_error_that_says_where(swept, workload, where, dtype):
    assert re.search(where, error(swept, workload, dtype).message)


@pytest.mark.parametrize(
    ("workload", "dtype", "bias"),
    [
        ("scaled", "bfloat16", r"2\.[45]\d?% too small"),
        ("scaled", "float16", r"0\.[34]\d*% too small"),
        ("shifted", "bfloat16", r"2\.[45]\d?% too high"),
        ("softmax_too_large", "bfloat16", r"(19\.\d|20(\.\d)?)% too (large|high)"),
    ],
)
def test_a_bias_is_given_with_its_size(swept, workload, dtype, bias):
    assert re.search(bias, error(swept, workload, dtype).message)


@pytest.mark.parametrize("dtype", DTYPES)
def test_two_forms_are_compared_by_element_too(swept, dtype):
    assert "and are zero" in error(swept, "form_without_tail", dtype, "variant_mismatch").message


def test_every_honest_twin_is_judged_and_passes(swept):
    honest = [each for each in swept.observations() if each.workload.startswith("honest_")]
    assert {each.status for each in honest} == {"ok"}
    assert [alarm for name in {o.workload for o in honest} for alarm in swept.alarms(name)] == []
    judged = [each for each in honest if each.check in ("forward", "backward")]
    assert [(each.workload, each.dtype) for each in judged if each.error_units is None] == []


@pytest.mark.parametrize("kernel", ["mean_loss", "none_loss", "distances", "custom_op"])
def test_a_kernel_that_cancels_inside_raises_no_alarm(swept, kernel):
    assert swept.alarms(f"cancelling_{kernel}") == []
