"""The pytest plugin, through its entry point, in projects of a user's."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from samebits_daemon.store import Store

# torch is imported only where it is needed, which spares pytest's own processes two seconds each.
WORKLOADS = """
import pytest
import samebits
from project import halved
from .makers import numbers, imported

SHARED = {"inputs": numbers}

@samebits.workload(**SHARED)
def test_steady(x):
    return halved(x)

@samebits.workload(**SHARED, name="odd* [name]")
def odd(x):
    return x + 1

def twice_its_gradient(x):
    y = x.clone()
    y.register_hook(lambda gradient: 2 * gradient)
    return y

@samebits.workload(**SHARED)
def wrong(x):
    return twice_its_gradient(x)

@pytest.mark.xfail(strict=True)
@samebits.workload(**SHARED)
def known_wrong(x):
    return twice_its_gradient(x)

@samebits.workload(**SHARED)
def raises(x):
    raise ValueError("planted")

@samebits.workload(**SHARED)
def drops_to_float16(x):
    return x.half().float().sin()

@samebits.workload(**SHARED, skip="gradcheck")
def noisy(x, calls=[]):
    calls.append(1)
    return x * (1 + len(calls) % 2 * 2**-23)

@pytest.mark.skip(reason="not today")
@samebits.workload(**SHARED)
def skipped(x):
    return x

@samebits.workload(**SHARED)
def deselected(x):
    return x

@pytest.mark.samebits(configs="determinstic")
@samebits.workload(**SHARED)
def misspelt(x):
    return x

def test_ordinary():
    assert halved(4) == 2
"""
MAKERS = """
import samebits

def numbers():
    import torch
    return (torch.linspace(0.5, 1, 4, requires_grad=True),)

@samebits.workload(inputs=numbers)
def imported(x):
    return -x

@samebits.workload(inputs=numbers)
def not_imported(x):
    return -x
"""
INI = """
[pytest]
pythonpath = src
samebits_configs = threads=1
samebits_checks = forward gradcheck
samebits_processes = 7
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(folder, *arguments, python=()):
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    others = ["-p", "no:hypothesispytest", "--basetemp", folder / "temporary"]
    command = [sys.executable, *python, "-P", "-m", "pytest", *others, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {
        "pytest.ini": INI,
        "src/project.py": "def halved(x): return x / 2",
        "checks/__init__.py": "",
        "checks/makers.py": MAKERS,
        "checks/test_ops.py": WORKLOADS,
    }
    return write(tmp_path_factory.mktemp("project"), files)


@pytest.fixture(scope="module")
def session(project):
    options = ["--samebits-processes", "1", "--samebits-home", "store", "--junit-xml", "out.xml"]
    done = run(project, "-n", "2", "-k", "not deselected", *options)
    assert done.returncode == 1, done.stdout + done.stderr
    cases = ElementTree.parse(project / "out.xml").iter("testcase")
    return done.stdout, {case.get("name"): next(iter(case), None) for case in cases}


def test_each_workload_is_one_test_with_its_own_outcome(session):
    outcomes = {name: "passed" if end is None else end.tag for name, end in session[1].items()}
    assert outcomes == {
        "test_ordinary": "passed",
        "test_steady": "passed",
        "odd* [name]": "passed",
        "imported": "passed",
        "noisy": "passed",
        "wrong": "failure",
        "raises": "failure",
        "misspelt": "failure",
        "known_wrong": "skipped",  # as JUnit calls an expected failure
        "drops_to_float16": "skipped",
        "skipped": "skipped",
    }


def test_each_outcome_says_why(session, project):
    printed, ends = session
    assert "error gradcheck_failed" in ends["wrong"].text
    assert f"SAMEBITS_HOME={project / 'store'} samebits explain " in ends["wrong"].text
    assert "ValueError: planted" in ends["raises"].text
    assert "did you mean 'deterministic'" in ends["misspelt"].text
    assert "1 of 2 observations ok" in ends["drops_to_float16"].get("message")
    assert "it drops to float16 inside" in ends["drops_to_float16"].get("message")
    assert "FindingWarning: noisy: no finding at or above error" in printed


@pytest.mark.usefixtures("session")
def test_the_workers_share_one_sweep_of_only_what_is_to_run(project):
    with Store(project / "store") as store:
        (sweep,) = store.sweeps.list_sweeps()
        swept = {each.workload for each in store.observations.list_observations(sweep.id)}
    assert (sweep.request.configs, sweep.request.processes) == (("threads=1",), 1)
    assert len(swept) == 8
    assert not swept & {"skipped", "deselected", "misspelt", "not_imported"}


def test_workloads_are_selected_by_id_and_by_marker_and_collecting_loads_no_library(project):
    done = run(project, "--co", "-q", "checks/test_ops.py::wrong", python=["-X", "importtime"])
    assert done.stdout.splitlines()[:2] == ["checks/test_ops.py::wrong", ""]
    assert not imported(done) & {"torch", "grpc", "numpy", "sqlalchemy"}
    assert "1 passed, 11 deselected" in run(project, "-m", "not samebits").stdout


def imported(done):
    lines = (line for line in done.stderr.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_unused_it_imports_nothing_and_collects_nothing(tmp_path):
    write(tmp_path, {"test_plain.py": "def test(): pass", "mine.py": MAKERS})
    done = run(tmp_path, python=["-X", "importtime"])
    assert "samebits-" in done.stdout  # among the plugins
    assert "1 passed" in done.stdout
    assert "_pytest" in imported(done)
    assert not imported(done) & {"samebits", "samebits_daemon", "torch", "grpc", "numpy"}
