import math

import pytest

from tests.known_cases import WORKLOADS, given
from tests.sweeping import sweep


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    home = tmp_path_factory.mktemp("faults")
    return sweep(home, WORKLOADS / "faults.py", configs=("default",), repeats=1, processes=1)


def test_a_long_float32_norm_is_inaccurate(swept):
    given(
        "vector_norm loses accuracy on ten million elements",
        "torch.set_num_threads(2); x, norm = normal(1, 10_000_000), torch.linalg.vector_norm\n"
        "print(bool(abs(norm(x) - norm(x.double())) > 0.5))",
    )
    (found,) = swept.findings("long_norm")
    assert (found.kind, found.severity) == ("inaccurate", "error")
    assert found.error_units > 500


@pytest.mark.parametrize(
    ("workload", "check", "least_units"),
    [
        ("ten_bit_matmul", "forward", 800),
        ("inflated_matmul", "forward", 8),
        ("dead_max_pool", "backward", 30),
        ("dropped_round_trip", "forward", 800),
        ("wrong_singular_vectors", "forward", 10_000),
        ("wrong_argmax", "forward", math.inf),
        ("overflowing_norm", "forward", math.inf),
    ],
)
def test_a_wrong_result_is_inaccurate(swept, workload, check, least_units):
    (found,) = swept.findings(workload)
    assert (found.kind, found.severity, found.check) == ("inaccurate", "error", check)
    assert found.error_units >= least_units
    words = (
        "rounding cannot explain that" if least_units == math.inf else "beyond the rounding limit"
    )
    assert words in found.message


@pytest.mark.parametrize(
    "workload",
    [
        "zero_gradient",
        "double_gradient",
        "slightly_off_gradient",
        "zero_gradient_behind_relu",
        "zero_gradient_of_a_tiny_mean",
        "double_gradient_behind_a_captured_module",
        "double_gradient_beside_a_padded_embedding",
    ],
)
def test_a_wrong_gradient_fails_at_a_size_where_torchs_fast_gradcheck_passes(swept, workload):
    (found,) = swept.findings(workload)
    assert (found.kind, found.severity) == ("gradcheck_failed", "error")


def test_a_right_gradient_of_that_size_passes(swept):
    assert swept.observations("right_gradient", check="gradcheck")[0].status == "ok"
    assert swept.findings("right_gradient") == []
    assert swept.report.exit_status() == 1
