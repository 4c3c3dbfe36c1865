"""`explain`, `repro` and `tolerances` on small errors, state and results that are broken."""

import pytest

from samebits._files import write_files
from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.repro import reproduce
from samebits_daemon.inquiry.tolerances import measure_tolerances
from tests.known_cases import WORKLOADS
from tests.sweeping import reopened, sweep

FAULTS = (
    *("softmax_tail", "scaled", "in_place", "overflowing_softmax", "unwritten_weight"),
    *("unwritten_inside", "wrong_text", "dropout_in_eval", "stretched_table", "nan_gradient"),
)
NOT_MENDED = ("step_from_a_given_grad", "wrong_momentum", "rotary_table", "too_small_a_step")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    files = (WORKLOADS / f"{name}.py" for name in ("small_errors", "state", "broken"))
    match = (*FAULTS, *NOT_MENDED, "honest_in_place", "honest_fused", "gradient_tail")
    options = {"configs": ("default",), "dtypes": ("bfloat16",), "processes": 1, "repeats": 2}
    swept = sweep(home, *files, match=match, **options)
    with reopened(home, swept) as inquiry:
        yield swept, inquiry


def finding(swept, workload):
    return next(each for each in swept.findings(workload) if each.severity != "info")


@pytest.mark.slow
def test_each_shows_with_only_torch_and_no_longer_when_mended(opened, torch_only, tmp_path):
    swept, inquiry = opened
    for name in (*FAULTS, *NOT_MENDED):
        made, files = reproduce(inquiry, finding(swept, name), shrink=name == "softmax_tail")
        assert made.reproduced, (name, made.message)
        assert (made.elements < made.elements_before) == (name == "softmax_tail")
        write_files(tmp_path / name, files)
    scripts = {(name, 1): (tmp_path / name, {}) for name in (*FAULTS, *NOT_MENDED)}
    # The frozen table is the short one, whatever the mended file makes.
    mendable = (name for name in FAULTS if name != "stretched_table")
    scripts |= {(name, 0): (tmp_path / name, {"MENDED": "1"}) for name in mendable}
    statuses = torch_only.statuses(scripts)
    assert {key: said for key, (status, said) in statuses.items() if status != key[1]} == {}


@pytest.mark.parametrize(
    ("workload", "cause", "op"),
    [
        ("overflowing_softmax", "nan", "aten.div"),
        ("unwritten_weight", "uninitialised_memory", None),
        ("dropout_in_eval", "random_numbers", None),
        ("stretched_table", "changed_state", None),
    ],
)
def test_explain_names_the_cause_of_a_defect(opened, workload, cause, op):
    swept, inquiry = opened
    found = explain(inquiry, finding(swept, workload))
    assert (found.reproduced, found.cause, found.fixes) == (True, cause, ())
    assert (found.first_op and found.first_op.name) == op


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "words"), [("softmax_tail", "and are zero"), ("in_place", "after the call")]
)
def test_explain_sees_a_small_error_and_wrong_state_again(opened, workload, words):
    swept, inquiry = opened
    found = explain(inquiry, finding(swept, workload))
    assert found.reproduced
    assert words in found.message


def test_tolerances_cover_honest_state_and_refuse_every_fault(opened):
    rows = measure_tolerances(opened[1], runs=3).tolerances
    advised = {row.workload for row in rows if not row.refusal}
    assert advised == {"honest_in_place", "honest_fused"}
    assert {row.workload for row in rows if row.fault} >= {*FAULTS, "gradient_tail"}
