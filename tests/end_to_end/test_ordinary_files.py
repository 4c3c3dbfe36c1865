"""A package with typed inputs, from a daemon's Ray nodes to reproducers that need only torch."""

import shutil
from pathlib import Path

import pytest

import samebits
from samebits import Check, Client
from samebits_daemon.sweep.planning.sources import read_suite
from tests.inquiry.repro.script_writer import ScriptWriter
from tests.inquiry.repro.torch_only_python import TorchOnlyPython
from tests.inquiry.repro.workloads import typed
from tests.server.daemon import eventually, started
from tests.suites.projects import write

pytestmark = pytest.mark.slow

TYPED = Path(typed.__file__)
PROJECT = {
    "pkg/__init__.py": "",
    "pkg/types.py": TYPED.read_text(),
    "lib/noise.py": "import os\nnoise = lambda: int.from_bytes(os.urandom(2))",
    "pkg/work.py": """import collections, samebits, torch
from lib.noise import noise
from .types import Batch

@samebits.workload(inputs=lambda: (Batch(torch.ones(64), 2.0), collections.defaultdict(lambda: 1)))
def unsteady(batch, table):
    return batch.scaled() * table[0] + noise()
""",
    "settings.toml": 'suites = ["pkg/work.py"]\n[[ray.extra_nodes]]\nname = "second"\n',
}
CHECKS = ["forward", "backward", "gradcheck", "transforms", "variants"]


@pytest.fixture(scope="module")
def torch_only(tmp_path_factory):
    return TorchOnlyPython(tmp_path_factory.mktemp("bare"))


def test_through_a_daemon_whose_nodes_lack_the_files(tmp_path, monkeypatch, torch_only):
    write(root := tmp_path / "project", PROJECT)
    monkeypatch.chdir(root)
    with (
        started(tmp_path / "home", "--settings", "settings.toml") as daemon,
        Client(daemon.address) as client,
    ):
        sweep = client.start_sweep("work", configs="default", checks=CHECKS, processes=1)
        for folder in ("pkg", "lib"):
            shutil.rmtree(root / folder)
        eventually(lambda: client.get_sweep(sweep.id).state.finished, 500)
        report = client.get_report(sweep.id)
        assert (report.sweep.error, len(report.devices)) == ("", 2)
        assert [gap for gap in report.gaps if gap.status != "unsupported"] == []
        alarms = [each for each in report.findings if each.severity != "info"]
        assert {each.workload for each in alarms} == {"unsteady"}
        made = client.write_reproducer(alarms[0].id, tmp_path / "repro", shrink=True)
    assert (made.reproduced, made.elements < made.elements_before) == (True, True)
    done = torch_only.run(tmp_path / "repro" / "repro.py")
    assert (done.returncode, "The finding shows" in done.stdout) == (1, True), done.stderr


def test_scripts_compute_the_runners_bits(tmp_path, torch_only):
    writer = ScriptWriter(read_suite(TYPED), tmp_path)
    wanted = [(name, check) for name in ("typed", "packed") for check in list(Check)[:2]]
    wanted += [("typed", Check.VARIANTS, "batch_2")]
    ran = torch_only.statuses({each: (writer.against_the_runner(*each), {}) for each in wanted})
    assert {each: said for each, (status, said) in ran.items() if status} == {}


def test_check_keeps_a_class_that_only_the_test_has():
    class Local(typed.Batch):
        pass

    def function(batch):
        assert type(batch) is Local
        return batch.scaled()

    report = samebits.check(function, Local(typed.rows(), 2.0), checks=["forward"], processes=1)
    assert report.sweep.coverage.ok == report.sweep.coverage.planned
