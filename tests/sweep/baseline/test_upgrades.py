"""Real sweeps of one file: again, under another instruction set, and after an edit."""

import threading
from dataclasses import replace

import pytest

from samebits import Check, Kind, Severity, State, SweepRequest
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.baseline.service import diff_sweeps
from samebits_daemon.sweep.planning.baseline_inputs import on_baseline_inputs
from tests.sweeping import sweep

pytestmark = pytest.mark.slow

SOURCE = """
import torch, samebits

def noise():  # other values whenever they are made
    torch.seed()
    return (torch.rand(20_000) * 2 - 1,)

def collisions():
    return torch.zeros(100), torch.randint(100, (2_000_000,)), torch.randn(2_000_000)

@samebits.workload(inputs=noise)
def sigmoid(x):
    return x.sigmoid()

@samebits.workload(inputs=noise)
def scaled(x):
    return x * 2

@samebits.workload(inputs=lambda: (torch.ones(8),))
def resized(x):
    return -x

@samebits.workload(inputs=noise)
def dropped(x):
    return torch.dropout(x, 0.5, True)

@samebits.workload(inputs=lambda: (torch.ones(8),))
def wrong(x):
    return x + (x.dtype == torch.float32)

@samebits.workload(inputs=collisions)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)
"""
EDITED = (
    SOURCE.replace("x * 2", "x * 2.01")
    .replace("ones(8),))\ndef resized", "ones(9),))\ndef resized")
    .replace("x + (x.dtype == torch.float32)", "x + 1")
    + "\n@samebits.workload(inputs=noise)\ndef added(x):\n    return x.abs()\n"
)
RUNS = {"processes": 1, "repeats": 8}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("suite") / "mine.py"


@pytest.fixture(scope="module")
def first(home, file):
    file.write_text(SOURCE)
    return sweep(home, file, configs=("default",), checks=(Check.FORWARD,), **RUNS)


def against(first, home, file, source):
    file.write_text(source)
    return sweep(home, baseline=first.report.sweep.id, **RUNS)


def drift(swept):
    return {each.workload: each.severity for each in swept.findings(kind=Kind.DRIFT)}


def test_a_second_unchanged_sweep_is_silent(first, home, file):
    assert first.findings("wrong", kind=Kind.INACCURATE, new=True)
    again = against(first, home, file, SOURCE)
    diff = again.report.diff
    assert (diff.compared, diff.changed, diff.environment, diff.uncompared) == (6, (), (), ())
    assert [each.new for each in again.findings("wrong")] == [False]
    if first.findings("accumulate", kind=Kind.NONDETERMINISTIC):
        assert (again.findings(new=True), diff.new) == ([], ())


def test_another_instruction_set_drifts_within_rounding(first, home, file, monkeypatch):
    (device,) = first.report.devices
    if "avx2" not in device.features or device.architecture == "default":
        pytest.skip("this processor has no vector kernels to turn off")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    swept = against(first, home, file, SOURCE)
    assert drift(swept) == {"sigmoid": Severity.WARNING}
    changes = {each.name: (each.after, each.devices) for each in swept.report.diff.environment}
    assert changes["ATEN_CPU_CAPABILITY"] == changes["architecture"] == ("default", (device.id,))
    assert swept.findings("sigmoid", kind=Kind.DRIFT, new=True)
    counts = {(c.kind, c.severity): c.count for c in swept.report.sweep.configs[0].findings}
    assert counts[Kind.DRIFT, Severity.WARNING] == 1


def test_an_edited_file_runs_on_the_baselines_inputs(first, home, file):
    swept = against(first, home, file, EDITED)
    report, diff = swept.report, swept.report.diff
    assert drift(swept) == {"scaled": Severity.ERROR}
    for name in ("scaled", "sigmoid", "dropped"):
        (now,), (then,) = swept.observations(name), first.observations(name)
        assert now.inputs_digest == then.inputs_digest
    assert "baseline's inputs were run in place of today's" in " ".join(report.sweep.notes)
    assert [each.name for each in diff.environment] == ["source of mine"]
    assert {each.reason: each.workloads for each in diff.uncompared} == {
        "the inputs differ": ("resized",),
        "the earlier sweep did not run this case": ("added",),
    }
    assert swept.observations("added", status="ok")
    assert "wrong" in [each.workload for each in diff.gone]
    assert (report.sweep.problems, report.exit_status(), diff.exit_status()) == ((), 1, 1)

    with Store(home) as store:
        # The other way round nothing is stored, and the floors that the run measured decide it.
        back = diff_sweeps(store, diff.after, diff.before)
    assert [(each.workload, each.severity) for each in back.changed] == [("scaled", "error")]


def test_torchs_own_samples_are_kept_whatever_a_newer_torch_makes(first, home):
    with Store(home) as store:
        old = {case.workload: case for case in store.cases.get_cases(first.report.sweep.id)}
        reshaped = replace(old["sigmoid"], id="new", inputs=old["resized"].inputs)
        (suite,) = store.sweeps.get_plan(first.report.sweep.id).suites
        request = SweepRequest(baseline=first.report.sweep.id)
        for from_torch, expected in ((True, {"new": old["sigmoid"]}), (False, {})):
            suites = (replace(suite, from_torch=from_torch),)
            plan = Plan(request=request, suites=suites, configs=())
            assert on_baseline_inputs(store, plan, [reshaped]) == expected


def test_a_cancelled_sweep_leaves_its_news_to_the_next(first, home, file):
    file.write_text(SOURCE.replace("return -x", "return x + 5 * (x.dtype == torch.float32)"))

    class OnceItIsFound(threading.Event):
        def is_set(self):
            return any(
                each.workload == "resized" for each in store.findings.stored_findings("latest")
            )

    with Store(home) as store:
        options = {"baseline": first.report.sweep.id, "match": ("resized",), **RUNS}
        swept = sweep(home, stop=OnceItIsFound(), **options)
        assert swept.report.sweep.state is State.CANCELLED
        assert swept.findings("resized", kind=Kind.INACCURATE, new=True)
        assert "resized" not in [
            each.finding.workload for each in store.reported_findings.list_reported("adhoc")
        ]
