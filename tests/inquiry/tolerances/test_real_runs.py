"""The command on real runners, and its advice held to plain torch."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
from torch.autograd.gradcheck import GradcheckError

from samebits_daemon.cli import main
from tests.inquiry.tolerances import workloads
from tests.sweeping import sweep

THREADS = 4


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    home = tmp_path_factory.mktemp("tolerances")
    file = Path(workloads.__file__)
    swept = sweep(home, file, configs=(f"threads={THREADS}",), repeats=10, processes=1)
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
        patch.setenv("SAMEBITS_HOME", str(home))
        status = main(["tolerances", "--json"])
    return swept, status, json.loads(printed.getvalue())


@pytest.fixture
def advice(measured):
    def find(workload, check="forward", dtype="float32"):
        wanted = {"workload": workload, "check": check, "dtype": dtype}
        (row,) = (row for row in measured[2]["tolerances"] if wanted.items() <= row.items())
        return row

    return find


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(THREADS)
    yield
    torch.set_num_threads(before)


def passes(test):
    """In how many of 100 runs."""
    failures = []
    for _ in range(100):
        try:
            test()
        except (AssertionError, GradcheckError) as error:
            failures.append(str(error))
    assert all("not close" in each or "not reentrant" in each for each in failures)
    return 100 - len(failures)


def close(row, actual, expected, share=1.0):
    atol, rtol = (share * row[name] for name in ("atol", "rtol"))
    torch.testing.assert_close(actual, expected.to(actual.dtype), atol=atol, rtol=rtol)


def test_a_race_passes_against_float64_and_against_itself(advice, threads):
    row = advice("accumulate")
    assert (row["runs"] >= 110, row["fresh_runs"], row["against"]) == (
        True,
        100,
        ["float64", "runs"],
    )
    total, index, values = workloads.accumulate_inputs()
    exact = workloads.accumulate(total.double(), index, values.double())

    def run():
        return workloads.accumulate(total, index, values)

    assert passes(lambda: close(row, run(), exact)) >= 99
    assert passes(lambda: close(row, run(), run())) >= 99
    assert passes(lambda: close(row, run(), exact, share=0.1)) < 99


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient and is not a double")
def test_nondet_tol_passes_torchs_gradcheck_and_a_tenth_of_it_does_not(advice, threads):
    advised = advice("pick", "gradcheck")["nondet_tol"]
    x, index = workloads.pick_inputs()

    def gradcheck(tolerance):
        # It is linear, so a long step makes differences work in float32, where the race is.
        options = {"eps": 0.5, "fast_mode": True, "check_undefined_grad": False}
        torch.autograd.gradcheck(workloads.pick, (x, index), nondet_tol=tolerance, **options)

    whole, tenth = passes(lambda: gradcheck(advised)), passes(lambda: gradcheck(advised / 10))
    print(f"nondet_tol={advised:g} passed {whole} of 100 gradchecks, and a tenth of it {tenth}")
    assert whole >= 99 > tenth


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_steady_product_gets_a_tight_tolerance(advice, threads, dtype):
    row = advice("product", dtype=dtype)
    a, b = (each.to(getattr(torch, dtype)) for each in workloads.product_inputs())
    exact = a.double() @ b.double()
    close(row, a @ b, exact)
    assert row["runs"] == 10  # the sweep's own
    if not torch.equal(a @ b, exact.to(a.dtype)):
        with pytest.raises(AssertionError):
            close(row, a @ b, exact, share=0.1)


def test_random_numbers_have_no_reference(advice, measured):
    row = advice("dropout")
    assert (row["atol"], row["rtol"], row["against"]) == (0, 0, ["runs"])
    assert any("random" in note and "dropout" in note for note in measured[2]["notes"])


def test_a_kink_does_not_keep_backward_passes_from_being_compared(advice, measured):
    assert measured[0].observations("kinked", check="gradcheck", status="unsupported")
    assert advice("kinked", "gradcheck")["nondet_tol"] == 0


def test_a_fault_in_one_check_refuses_them_all_and_names_its_finding(advice, measured):
    swept, status, _ = measured
    (finding,) = swept.findings("wrong_gradient", kind="gradcheck_failed")
    for check in ("forward", "backward", "gradcheck"):
        row = advice("wrong_gradient", check)
        assert (row["fault"], row["finding"]) == (True, finding.id)
        assert row["atol"] is row["rtol"] is row["nondet_tol"] is None
    assert status == 1


def test_a_fault_that_only_fresh_runs_show_is_refused(advice, measured):
    assert measured[0].alarms("rarely_wrong") == []
    row = advice("rarely_wrong")
    assert (row["fault"], row["atol"]) == (True, None)
    assert "beyond the rounding limit" in row["refusal"]


def test_what_did_not_run_gets_nothing(advice):
    row = advice("broken")
    assert (row["status"], row["fault"], row["atol"]) == ("error", False, None)
    assert "ValueError: planted" in row["refusal"]
