"""Whatever a workload does costs that case alone, and is named."""

import pytest

from tests.sweeping import sweep

pytestmark = pytest.mark.slow

FILE = """
import ctypes, os, sys, time, torch, samebits

torch.use_deterministic_algorithms(True)  # must not outlast the import

def one():
    return (torch.ones(3),)

def declare(name, function, inputs=one):
    samebits.workload(inputs=inputs, name=name)(function)

declare("segfaults", lambda x: ctypes.string_at(0))
declare("hangs", lambda x: time.sleep(600))
declare("exits", lambda x: sys.exit(0))
declare("raises", lambda x: 1 / 0)
declare("not_written", lambda x: exec("raise NotImplementedError('not supported')"))
declare("returns_nothing", lambda x: None)
declare("no_such_kernel", lambda x: torch.linalg.inv(torch.eye(2).half()))
declare("segfaults_freezing", abs, lambda: ctypes.string_at(0))
declare("hangs_freezing", abs, lambda: time.sleep(600))
declare("raises_freezing", abs, lambda: {}["weights"])
declare("prints", lambda x: (print("[red]" * 100_000), os.write(1, b"\\xff" * 99), x)[-1])
declare("changes_flags", lambda x: (torch.set_num_threads(1), x)[-1])
declare("sees_flags", lambda x: x.put(torch.tensor(0), x[0]) * (1 / (torch.get_num_threads() - 1)))
declare("float32_only", lambda x: x.view(torch.int32).view(3))
declare("varies_by_process", lambda x: x * os.getpid())
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    (folder / "mishaps.py").write_text(FILE)
    return sweep(folder / "home", folder / "mishaps.py", configs=("default",), timeout_seconds=5)


@pytest.mark.parametrize(
    ("workload", "status", "words"),
    [
        ("segfaults", "crashed", ["SIGSEGV"]),
        ("hangs", "timeout", ["5 s"]),
        ("exits", "error", ["SystemExit"]),
        ("raises", "error", ["ZeroDivisionError: division by zero (mishaps.py, line 15)"]),
        ("not_written", "error", ["NotImplementedError"]),
        ("returns_nothing", "error", ["returned no tensor"]),
        ("no_such_kernel", "unsupported", ["Low precision"]),
        ("segfaults_freezing", "crashed", ["while freezing", "SIGSEGV"]),
        ("hangs_freezing", "timeout", ["while freezing", "5 s"]),
        ("raises_freezing", "error", ["while freezing", "KeyError: 'weights'"]),
    ],
)
def test_a_mishap_is_named(swept, workload, status, words):
    (observed,) = swept.observations(workload)
    assert observed.status == status
    assert all(word in observed.reason for word in words), observed.reason


@pytest.mark.parametrize("workload", ["prints", "changes_flags", "sees_flags"])
def test_the_rest_run_undisturbed_under_the_configs_own_flags(swept, workload):
    (observed,) = swept.observations(workload)
    assert (observed.status, observed.runs, len(observed.digests)) == ("ok", 6, 1)
    assert observed.flags.items() >= {"deterministic": False, "threads": 2}.items()


def test_a_workload_that_raises_in_float64_gets_no_accuracy_verdict(swept):
    (found,) = swept.findings("float32_only")
    assert (found.kind, found.severity) == ("inaccurate", "info")
    assert "no float64 reference" in found.message


def test_a_difference_that_only_processes_show_is_found(swept):
    (found,) = swept.findings("varies_by_process", kind="nondeterministic")
    assert (found.runs, found.distinct) == (6, 2)
    assert "within each process agreed" in found.message


def test_every_planned_observation_has_one_status(swept):
    ran = swept.report.sweep.coverage
    assert (ran.planned, ran.ok, ran.crashed, ran.timeout, ran.error) == (15, 5, 2, 2, 5)
    assert len(swept.all_observations) == ran.planned
