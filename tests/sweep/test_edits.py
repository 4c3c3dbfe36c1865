"""A sweep judges today's code and data, also where the workload's own file is unchanged."""

import os
from contextlib import closing

import pytest

from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.store import Store
from tests.sweeping import ThisMachine, sweep

FILE = """
from pathlib import Path
import samebits, torch, installed

def inputs():
    return (torch.ones(int(Path(__file__).with_name("size.txt").read_text())),)

samebits.workload(inputs=inputs, name="read")(torch.neg)
for name, function in installed.FUNCTIONS.items():
    samebits.workload(inputs=lambda: (torch.arange(4.0),), name=name)(function)
samebits.workload(inputs=lambda: (torch.ones(2),), name="weights")(installed.model)
"""
INSTALLED = """
import torch
model = torch.nn.Linear(2, 2)
torch.nn.init.constant_(model.weight, {factor})
FUNCTIONS = dict(
    scaled=lambda x: x * {factor},
    wrong=lambda x: x + (x.dtype == torch.float32),
    {more}
)
"""
BRIEF = {"configs": ("default",), "checks": ("forward",), "processes": 1}


def install(folder, factor, more):
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site" / "installed.py").write_text(INSTALLED.format(factor=factor, more=more))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="module")
def sweeps(folder):
    """Of one file's text in two folders, with an imported module edited in between."""
    edits = {
        "one": (2, "noisy=torch.neg"),
        "other": (3, "noisy=torch.rand_like, added=torch.neg"),
    }
    made = []
    for name, (number, more) in edits.items():
        install(folder, number, more)
        (folder / name).mkdir()
        (folder / name / "m.py").write_text(FILE)
        (folder / name / "size.txt").write_text(str(number))
        made.append(sweep(folder / "home", folder / name / "m.py", **BRIEF))
    return made


def inputs_of(swept, workload):
    (observed,) = swept.observations(workload, status="ok")
    return observed.inputs_digest


def test_edited_code_is_not_compared_with_the_old_codes_reference(sweeps):
    before, after = sweeps
    assert inputs_of(before, "scaled") == inputs_of(after, "scaled")
    assert after.alarms("scaled") == []
    assert after.observations("scaled")[0].error_units == 0


@pytest.mark.parametrize("workload", ["read", "weights"])
def test_inputs_from_a_data_file_and_imported_weights_are_todays(sweeps, workload):
    assert inputs_of(sweeps[0], workload) != inputs_of(sweeps[1], workload)


def test_an_added_workload_runs_and_one_that_turned_random_is_known_to_be(sweeps):
    assert sweeps[1].alarms("added") == sweeps[1].alarms("noisy") == []
    assert sweeps[1].observations("noisy")[0].error_units is None


def test_a_finding_keeps_its_id(sweeps):
    (before,), (after,) = (each.findings("wrong") for each in sweeps)
    assert (after.id, after.severity) == (before.id, "error")


def test_an_old_sweeps_cases_get_the_reference_of_the_code_that_runs(folder, sweeps):
    install(folder, 40, "noisy=torch.neg")
    again = sweep(folder / "home", cases_from=sweeps[1].report.sweep.id, match=("scaled",), **BRIEF)
    assert again.alarms("scaled") == []


def test_so_does_an_inquiry(folder, sweeps):
    install(folder, 500, "noisy=torch.neg")
    with (
        Store(folder / "home") as store,
        closing(ThisMachine(store.tensors)) as fleet,
        Inquiry(store, fleet, sweeps[1].report.sweep.id) as inquiry,
    ):
        planned = [
            (c, inquiry.plan.request.checks[0]) for c in inquiry.cases if c.workload == "scaled"
        ]
        ((_, verdict),) = inquiry.rerun(
            planned, inquiry.cpus, [inquiry.configs["default"]], repeats=1
        )
    assert (verdict.findings, verdict.observations[0].error_units) == ([], 0)
