"""Flags are tried on the first op alone, and only then on the whole workload."""

from pathlib import Path

import pytest

from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.explain.flag_trials import FlagTrials
from samebits_daemon.messages import Observe
from tests.known_cases import WORKLOADS
from tests.sweeping import reopened, sweep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    home = tmp_path_factory.mktemp("cured")
    request = {"configs": ("default",), "checks": ("variants",), "processes": 1}
    swept = sweep(home, Path(__file__).with_name("cured.py"), **request)
    with reopened(home, swept) as inquiry:
        yield lambda workload: explain(inquiry, *swept.findings(workload, check="variants"))


def test_only_a_flag_that_helps_the_op_is_run_on_the_workload(explained, monkeypatch):
    run, on_the_workload = FlagTrials.run, set()

    def watched(self, trial, tasks, *more):
        if isinstance(tasks[0], Observe):
            on_the_workload.add(tuple(trial.flags.items()))
        return run(self, trial, tasks, *more)

    monkeypatch.setattr(FlagTrials, "run", watched)
    found = explained("in_a_kernel")
    assert (found.first_op.name, found.cause) == ("cured.split_by_threads", "batch_size")
    assert [fix.flags for fix in found.fixes] == [{"threads": 1}]
    assert on_the_workload == {(("threads", 1),), (("threads", 2),)}
    assert "deterministic=true" in found.tried
    assert "Ruled out on the first op alone: deterministic=true" in " ".join(found.notes)


def test_a_flag_that_the_workload_reads_itself_is_still_found(explained):
    found = explained("in_python")
    assert found.first_op.name == "aten.mul"
    assert [fix.flags for fix in found.fixes] == [{"threads": 1}]


def test_a_compiled_config_is_narrowed_to_its_region(tmp_path):
    request = {"match": ("round_trip_64",), "configs": ("default", "compiled"), "processes": 1}
    swept = sweep(tmp_path, WORKLOADS / "compiling.py", **request)
    with reopened(tmp_path, swept) as inquiry:
        found = explain(inquiry, *swept.findings(kind="inaccurate", config="compiled"))
    assert (found.cause, found.fixes[0].flags) == ("compiler", {"emulate_precision_casts": True})
    assert found.first_op.region == ("aten._to_copy", "aten._to_copy")
    assert "x.half().float()" in found.first_op.code
