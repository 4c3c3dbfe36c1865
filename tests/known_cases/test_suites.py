"""The built-in suites, in part: whole, they take too long for every test run."""

import pytest

from samebits_daemon.suites import blocks, quick, stress
from tests.sweeping import sweep

# Each race of a CPU, with the check that shows it and what deterministic mode does.
RACES = {
    "index_put": ("forward", "ok"),
    "index_put_accumulate": ("forward", "ok"),
    "put": ("forward", "refused"),
    "put_accumulate": ("forward", "ok"),
    "index_copy": ("forward", "ok"),
    "index": ("backward", "ok"),
    "take": ("backward", "ok"),
}
# One op for each kind of awkwardness.
KINDS = {
    "allclose": "returns no tensor",
    "to_sparse": "returns a sparse tensor",
    "sparse.mm.reduce": "takes one",
    "nn.functional.dropout": "is random, and restores the generator",
    "nn.functional.instance_norm": "changes its inputs",
    "linalg.eigh": "is not unique, and reads half of its input",
    "nn.functional.triplet_margin_with_distance_loss": "takes code",
    "ones_like": "takes a device",
    "masked.softmax": "leaves values undefined",
}


def test_the_suites_are_as_wide_as_promised():
    assert len({each.info.name for each in quick.workloads()}) >= 30
    names = [each.info.name for each in stress.workloads()]
    assert len(names) == len(set(names))
    assert {each.info.name for each in blocks.workloads()} <= set(names)


def test_stress_finds_the_seven_cpu_races_and_what_deterministic_mode_does(tmp_path):
    request = {"match": tuple(RACES), "checks": ("forward", "backward"), "processes": 1}
    swept = sweep(tmp_path, "stress", configs=("threads=4",), repeats=25, **request)
    assert {(f.workload, f.kind, f.check) for f in swept.findings()} == {
        (name, "nondeterministic", check) for name, (check, _) in RACES.items()
    }
    swept = sweep(tmp_path, "stress", configs=("deterministic,threads=4",), **request)
    assert swept.findings() == []
    for name, (check, status) in RACES.items():
        assert [each.status for each in swept.observations(name, check=check)] == [status]


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["quick", "stress", "card"])
def test_a_healthy_machine_passes_each_suite_that_qualifies_it(tmp_path, suite):
    report = sweep(tmp_path, suite).report
    assert report.exit_status("error") == 0, (report.findings, report.gaps)


@pytest.mark.slow
def test_torch_faults_shows_the_three_that_a_cpu_has(tmp_path):
    swept = sweep(tmp_path, "torch_faults", configs=("deterministic",), processes=1)
    assert {f.workload for f in swept.findings(kind="inaccurate", severity="error")} == {
        "long_index_add",
        "long_index_put",
        "long_vector_norm",
    }


def test_an_optimiser_step_is_judged_on_the_new_parameters(tmp_path):
    swept = sweep(tmp_path, "stress", match=("*_sgd",), configs=("default",), processes=1)
    (observed,) = swept.observations()
    assert (observed.status, len(observed.digests), swept.alarms()) == ("ok", 1, [])


def test_opinfo_handles_each_kind_of_op(tmp_path):
    match = (*KINDS, "empty", "jiterator_unary", "torch._scaled_mm")
    request = {"dtypes": ("float32", "int32"), "configs": ("default",), "processes": 1}
    swept = sweep(tmp_path, "opinfo", match=match, **request)
    assert swept.alarms() == []
    assert swept.report.exit_status("warning") == 0
    for name in KINDS:
        assert {each.status for each in swept.observations(name, check="forward")} == {"ok"}
    for name in match[len(KINDS) :]:
        assert swept.observations(name, status="unsupported")
    assert swept.observations("linalg.eigh", check="gradcheck", status="ok")
    assert swept.observations("ones_like", dtype="int32", status="ok")
    assert swept.observations("linalg.eigh", dtype="int32") == []
