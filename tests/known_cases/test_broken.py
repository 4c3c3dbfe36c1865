"""Results that are wrong by themselves, and modules that misbehave in eval mode."""

import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

DTYPES = ("float32", "bfloat16", "float16")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("broken")
    return sweep(home, WORKLOADS / "broken.py", configs=("default",), repeats=2)


def only(swept, workload, **fields):
    (found,) = [each for each in swept.findings(workload, **fields) if each.severity != "info"]
    return found


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("workload", "kind", "severity", "words"),
    [
        ("overflowing_softmax", "invalid_result", "error", "NaN in output, first from aten.div"),
        ("row_masked_throughout", "invalid_result", "error", "aten._softmax at broken.py:"),
        (
            "nan_behind_a_log",
            "invalid_result",
            "error",
            "NaN in output[1], first from aten._softmax",
        ),
        ("unwritten_weight", "invalid_result", "error", "nothing has written extra"),
        ("unwritten_input", "invalid_result", "error", "nothing has written input 0"),
        ("unwritten_inside", "invalid_result", "error", "see torch.empty at broken.py:"),
        ("unwritten_times_zero", "invalid_result", "error", "depends on uninitialised memory"),
        ("unwritten_compared", "invalid_result", "error", "depends on uninitialised memory"),
        ("unwritten_tail", "invalid_result", "error", "output depends on uninitialised memory"),
        ("nan_gradient", "invalid_result", "error", "gradient of input 0, first from aten.sqrt at"),
        ("wrong_text", "inaccurate", "error", "in the text of output[1]"),
        (
            "dropout_in_eval",
            "side_effect",
            "warning",
            "in eval mode draws random numbers from torch",
        ),
        ("stretched_table", "side_effect", "warning", "changes the module's table"),
        ("remembers_in_eval", "side_effect", "warning", "changes the module's remembering.last"),
    ],
)
def test_each_gets_one_finding_that_names_its_cause(swept, workload, kind, severity, words, dtype):
    found = only(swept, workload, dtype=dtype)
    assert (found.kind, found.severity) == (kind, severity)
    assert words in found.message


@pytest.mark.parametrize(
    ("workload", "dtype"),
    [("rotary_table", "bfloat16"), *(("one_pass_variance", each) for each in DTYPES[1:])],
)
def test_a_result_with_no_right_digit_is_a_warning_in_that_dtype_alone(swept, workload, dtype):
    found = only(swept, workload, dtype=dtype)
    assert (found.severity, found.undecided) == ("warning", True)
    assert "no digit of this result survives" in found.message
    assert swept.alarms(workload, dtype="float32") == []


def test_a_module_in_eval_mode_is_also_run_as_it_is_served(swept):
    found = only(swept, "fast_path")
    assert (found.kind, found.severity, found.variant) == ("variant_mismatch", "error", "served")
    assert only(swept, "fast_path_served").kind == "invalid_result"
    assert swept.observations("honest_encoder", check="variants", status="ok")


def test_a_reference_that_follows_the_order_of_a_set_accuses_nobody(swept):
    assert only(swept, "in_the_order_of_a_set").kind == "nondeterministic"


def test_a_nan_that_is_right_is_noted(swept):
    notes = [note for note in swept.report.sweep.notes if "NaN" in note]
    assert any("aten.log at broken.py" in note and "honest_log." in note for note in notes)
    assert not any("honest_hidden_log" in note for note in notes)


def test_no_honest_twin_raises_an_alarm(swept):
    honest = [each for each in swept.observations() if each.workload.startswith("honest_")]
    assert {each.status for each in honest if each.check != "gradcheck"} == {"ok"}
    assert [alarm for name in {o.workload for o in honest} for alarm in swept.alarms(name)] == []


def test_what_varies_in_float64_too_is_not_called_rounding(swept):
    (found,) = swept.findings("own_entropy", kind="nondeterministic", check="forward")
    assert "beyond the rounding limit" in found.message
    assert swept.findings("own_entropy", kind="inaccurate", severity="error") == []
