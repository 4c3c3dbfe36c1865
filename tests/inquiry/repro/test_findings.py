"""From a real sweep to scripts that a Python with only torch runs."""

import re
from contextlib import closing
from pathlib import Path

import pytest
import torch

from samebits._files import write_files
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.repro import reproduce
from samebits_daemon.store import Store
from tests.runner.devices.command import samebits, simulated
from tests.sweeping import sweep

pytestmark = pytest.mark.slow

FILE = Path(__file__).parent / "workloads" / "repro.py"
OTHER = "aten_isa=default"
WANTED = {
    "race": ("accumulate", {"kind": "nondeterministic"}),
    "processes": (None, {"kind": "nondeterministic", "distinct": 2}),
    "inaccurate": ("Lookup", {"kind": "inaccurate"}),
    "gradient": ("doubled_gradient", {"kind": "gradcheck_failed"}),
    "variant": ("leaks_between_rows", {"variant": "last_row"}),
    "config": ("by_instruction_set", {"kind": "config_mismatch", "config": OTHER}),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def swept(home):
    checks = ("forward", "gradcheck", "variants")
    return sweep(home, FILE, configs=("default", OTHER), checks=checks)


@pytest.fixture(scope="module")
def made(home, swept, tmp_path_factory):
    found = {}
    with (
        Store(home) as store,
        closing(LocalFleet(store.tensors)) as fleet,
        Inquiry(store, fleet, swept.report.sweep.id) as inquiry,
    ):
        for key, (workload, fields) in WANTED.items():
            findings = swept.findings(workload, **{"config": "default"} | fields)
            finding = next(f for f in findings if workload or f.workload.startswith("it's"))
            reproducer, files = reproduce(inquiry, finding, shrink=True)
            write_files(folder := tmp_path_factory.mktemp(key), files)
            found[key] = reproducer, folder
    return found


def inputs(folder):
    return torch.load(folder / "inputs.pt", weights_only=True)


def test_the_bare_python_has_neither_samebits_nor_numpy(torch_only):
    code = (
        "from importlib.util import find_spec as f; print(f('samebits'), f('numpy'), f('xxhash'))"
    )
    assert torch_only.run("-c", code).stdout.split() == ["None"] * 3


def test_five_kinds_show_with_only_torch_and_no_longer_when_mended(torch_only, made):
    assert len({reproducer.finding.kind for reproducer, _ in made.values()}) == 5
    assert [each.message for each, _ in made.values() if not each.reproduced] == []
    scripts = {(key, 1): (folder, {}) for key, (_, folder) in made.items()}
    scripts |= {(key, 0): (made[key][1], {"MENDED": "1"}) for key in made if key != "processes"}
    statuses = torch_only.statuses(scripts)
    assert {key: said for key, (status, said) in statuses.items() if status != key[1]} == {}
    assert all("The finding" in said for _, said in statuses.values())


def test_inputs_shrink_as_far_as_the_finding_holds(made):
    for key, (reproducer, folder) in made.items():
        assert reproducer.elements == sum(each.numel() for each in inputs(folder).values())
        if key != "race":
            assert reproducer.elements <= 16 < reproducer.elements_before, key
    # torch gives fewer writes than this to one thread.
    assert len(inputs(made["race"][1])["input 1"]) >= 32_768
    index, x, table = inputs(made["inaccurate"][1]).values()
    assert (x.max(), x.t().is_contiguous(), table.requires_grad) == (60, True, True)
    assert index.max() < len(table)


def test_a_script_states_both_environments_and_sets_the_flags(made, swept):
    reproducer, folder = made["config"]
    assert reproducer.files == (
        "repro.py",
        "inputs.pt",
        "workload/repro.py",
        "workload/neighbour.py",
    )
    assert (folder / "workload" / "repro.py").read_bytes() == FILE.read_bytes()
    text, (device,) = (folder / "repro.py").read_text(), swept.report.devices
    assert re.findall("flags: (.*)", text) == [f"threads=2, {OTHER}", "threads=2"]
    assert f"torch: {device.torch}\n#   device: {device.model}" in text
    assert 'os.environ["ATEN_CPU_CAPABILITY"] = "default"' in text
    assert str(FILE.parent) not in text


def test_drift_is_shown_against_the_baselines_result(
    torch_only, home, swept, tmp_path, monkeypatch
):
    monkeypatch.setenv("MENDED", "1")  # which is a change like any other
    narrowed = {"match": ("Lookup",), "configs": ("default",), "checks": ("forward",)}
    later = sweep(home, FILE, baseline=swept.report.sweep.id, processes=1, **narrowed)
    (finding,) = later.findings(kind="drift")
    monkeypatch.setenv("SAMEBITS_HOME", str(home))
    done = samebits("repro", finding.id[:8], "-o", tmp_path / "new" / "out", "--json")
    assert (done.status, done.reproduced, done.elements) == (0, True, done.elements_before)
    assert done.notes == [
        "The inputs are whole, since the baseline has a result for these inputs only."
    ]
    monkeypatch.delenv("MENDED")
    assert torch_only.run(tmp_path / "new" / "out" / "repro.py").returncode == 0


def test_a_card_is_held_against_the_stored_result_of_the_other_device(torch_only, tmp_path):
    environment = simulated("wrong") | {"SAMEBITS_HOME": str(tmp_path / "home")}
    file = Path(__file__).parents[2] / "runner/devices/workloads.py"
    narrowed = ("--match", "b_sigmoid", "--config", "default", "--check", "backward")
    swept = samebits("run", file, *narrowed, "--processes", 1, "--json", environment=environment)
    (finding,) = (each for each in swept.findings if each.kind == "device_mismatch")
    done = samebits("repro", finding.id, "-o", tmp_path / "out", "--json", environment=environment)
    assert (done.status, done.elements_before, done.elements <= 16) == (0, 64, True)
    script = tmp_path / "out" / "repro.py"
    assert re.findall(r"device: .*\((\w+)", script.read_text()) == ["sim", "cpu"]
    assert torch_only.run(script, **simulated("sound")).returncode == 0


@pytest.mark.parametrize("folder", ["taken", "taken/notes.txt/below"])
def test_a_bad_folder_is_refused_before_the_finding_is_even_looked_up(folder, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "notes.txt").write_text("mine")
    done = samebits("repro", "0123", "-o", tmp_path / folder)
    assert (done.status, "finding" in done.errors) == (2, False)
    assert [path.read_text() for path in (tmp_path / "taken").iterdir()] == ["mine"]


def test_an_unknown_finding_leaves_no_folder(tmp_path):
    done = samebits("repro", "0123", "-o", tmp_path / "out")
    assert (done.status, "no finding '0123'" in done.errors) == (2, True)
    assert not (tmp_path / "out").exists()
