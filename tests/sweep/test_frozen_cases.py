import shutil

import pytest

from samebits import InvalidRequestError, SweepRequest
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite
from tests.sweeping import sweep

FILE = """
import os, torch, samebits
from parts.scaling import scale

@samebits.workload(inputs=lambda: (torch.tensor(list(os.urandom(32))).float(),))
def scaled(x):
    return scale(x)
"""
PRODUCT_IN_BACKWARD = """
import torch, samebits

@samebits.workload(inputs=lambda: (torch.ones(2, 2, requires_grad=True),))
def hooked(x):
    x.register_hook(lambda gradient: gradient @ torch.eye(2))
    return x * 2
"""
BRIEF = {"configs": ("default",), "processes": 1}


@pytest.fixture
def file(tmp_path):
    folder = tmp_path / "my wörk"
    (folder / "parts").mkdir(parents=True)
    (folder / "parts" / "scaling.py").write_text("from .factor import F\nscale = lambda x: x * F")
    (folder / "parts" / "factor.py").write_text("F = 2")
    (folder / "mine.py").write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    return folder / "mine.py"


def only(swept):
    (observed,) = swept.observations()
    assert observed.status == "ok", observed.reason
    return observed.inputs_digest, observed.digests


def test_inputs_are_made_in_each_sweep_and_an_old_sweeps_can_be_run_again(tmp_path, file):
    first = sweep(tmp_path, file, **BRIEF)
    assert only(sweep(tmp_path, file, **BRIEF))[0] != only(first)[0]
    assert only(sweep(tmp_path, baseline=first.report.sweep.id, **BRIEF)) == only(first)

    shutil.rmtree(file.parent)
    assert only(sweep(tmp_path, cases_from=first.report.sweep.id, **BRIEF)) == only(first)


def test_a_backward_pass_is_watched_when_a_sweep_first_needs_it_and_not_forgotten(tmp_path):
    def traits(**asked):
        swept = sweep(tmp_path, tmp_path / "own.py", **BRIEF, **asked)
        with Store(tmp_path) as store:
            (case,) = store.cases.get_cases(swept.report.sweep.id)
        return case.traits.forward_only, case.traits.families

    (tmp_path / "own.py").write_text(PRODUCT_IN_BACKWARD)
    assert traits(checks=("forward",)) == (True, ())
    assert traits(checks=("backward",)) == (False, ("matmul",))
    assert traits(checks=("forward",), dtypes=("float32",)) == (False, ("matmul",))


def test_a_file_takes_along_the_neighbours_that_it_imports_and_no_others(file):
    (file.parent / "unrelated.py").write_text("")
    (file.parent / "os.py").write_text("")
    assert set(read_suite(file).neighbours) == {"parts/scaling.py", "parts/factor.py"}


@pytest.mark.parametrize(
    ("source", "asked", "message"),
    [
        ("import nonesuch", {}, "No module named 'nonesuch' (bad.py, line 1)"),
        ("x = 1", {}, "it has no workloads"),
        ("import samebits\nsamebits.workload(abs)", {}, "argument: 'inputs' (bad.py, line 2)"),
        (FILE + FILE, {}, "two workloads are named 'scaled'"),
        (FILE.replace("(inputs=", "(dtypes=['flot32'], inputs="), {}, "did you mean 'float32'?"),
        (FILE, {"match": ("scaeld",)}, "unknown workload 'scaeld': did you mean 'scaled'?"),
        (FILE, {"checks": ("backward",)}, "requires_grad=True"),
        (FILE, {"devices": ("cuda:77",)}, "no device matches 'cuda:77'"),
    ],
    ids=["import", "empty", "bare", "twice", "dtype", "match", "check", "device"],
)
def test_a_sweep_that_could_show_nothing_is_rejected(tmp_path, file, source, asked, message):
    file.with_name("bad.py").write_text(source)
    report = sweep(tmp_path, file.with_name("bad.py"), **asked).report
    assert (report.sweep.state, report.exit_status()) == ("rejected", 2)
    assert message in report.sweep.error


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"suites": ("quik",)}, "unknown suite 'quik': did you mean 'quick'"),
        ({"suites": ("absent.py",)}, "cannot read workload file .*absent.py: No such file"),
        ({"repeats": 0}, "repeats must be from 1"),
        ({"timeout_seconds": float("nan")}, "timeout_seconds must be a number above 0"),
        ({"checks": ("foward",)}, "did you mean 'forward'"),
    ],
)
def test_a_bad_request_is_refused_before_anything_starts(tmp_path, asked, message):
    with Store(tmp_path) as store, pytest.raises(InvalidRequestError, match=message):
        make_plan(SweepRequest(**asked), store)
