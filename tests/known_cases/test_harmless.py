import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("harmless")
    return sweep(home, WORKLOADS / "harmless.py", configs=("default", "cpu_isa=default"), repeats=2)


def test_none_raises_an_alarm(swept):
    assert swept.alarms() == []
    assert swept.report.exit_status("warning") == 0


@pytest.mark.parametrize(
    "workload",
    [
        "inverse",
        "batch_norm",
        "instance_norm",
        "embedding_max_norm",
        "rms_norm_in_float32",
        "round_trip",
        "less_its_maximum",
        "autocast_matmul",
        "captured_weight",
        "svd",
        "svd_of_low_rank",
        "eigh",
        "eigh_of_repeated_values",
        "eig",
        "topk_of_ties",
        "argmax_of_product",
        "partly_empty",
    ],
)
def test_these_are_really_judged_and_found_within_rounding(swept, workload):
    judged = [each for each in swept.observations(workload) if each.check != "gradcheck"]
    assert judged
    assert all(each.error_units is not None and each.error_units < 64 for each in judged)


def test_a_deep_float32_transformer_is_within_rounding(swept):
    forward = swept.observations("transformer", dtype="float32", check="forward")
    assert max(each.error_units for each in forward) < 26


@pytest.mark.parametrize(("workload", "most_units"), [("cancelling_sum", 8), ("residual", 256)])
def test_a_result_that_is_all_cancellation_scores_low_or_gets_no_verdict(
    swept, workload, most_units
):
    (observed,) = swept.observations(workload, config="default")
    undecided = swept.findings(workload, kind="inaccurate", config="default")
    assert all("no accuracy verdict" in each.message for each in undecided)
    (units,) = [each.error_units for each in undecided or [observed]]
    assert units < most_units


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        ("relu_at_zeros", "sits on a kink"),
        ("overlapping_unpool", "collide"),
        ("draw", "draws from a distribution"),
    ],
)
def test_gradcheck_is_unsupported_where_differences_say_nothing(swept, workload, reason):
    checks = swept.observations(workload, check="gradcheck")
    assert checks
    assert all(each.status == "unsupported" and reason in each.reason for each in checks)


@pytest.mark.parametrize(
    "workload",
    [
        "long_relu",
        "padded",
        "renormed",
        "masked",
        "cholesky",
        "dropout",
        "batch_norm",
        "transformer",
        "captured_weight",
        "captured_module",
    ],
)
def test_gradcheck_passes_hard_but_differentiable_cases(swept, workload):
    assert {each.status for each in swept.observations(workload, check="gradcheck")} == {"ok"}


@pytest.mark.parametrize("workload", ["dropout", "rand_like", "fractional_max_pool"])
def test_a_random_case_repeats_from_its_seed_and_gets_no_reference(swept, workload):
    for each in swept.observations(workload):
        assert (each.status, len(each.digests), each.error_units) == ("ok", 1, None)
    assert swept.findings(workload) == []


def test_uninitialised_outputs_are_left_out_with_the_reason(swept):
    reasons = {(each.status, each.reason) for each in swept.observations("empty")}
    assert reasons == {("unsupported", "its output is uninitialised memory")}
    assert any("partly_empty" in note for note in swept.report.sweep.notes)


@pytest.mark.parametrize(
    "workload", ["scatter_add", "index_add", "bincount", "mm", "gather", "embedding", "conv"]
)
def test_ops_that_race_on_a_gpu_repeat_on_the_cpu(swept, workload):
    assert {(each.status, len(each.digests)) for each in swept.observations(workload)} == {
        ("ok", 1)
    }


def test_what_goes_unchecked_is_skipped_on_request_or_noted(swept):
    assert {each.check for each in swept.observations("straight_through")} == {
        "forward",
        "backward",
    }
    notes = swept.report.sweep.notes
    assert any("No output depends" in note and "loses_its_gradient" in note for note in notes)
