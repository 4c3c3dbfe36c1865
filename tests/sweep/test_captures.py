"""Reading a capture's folder, and planning a sweep of it."""

import json
import os
import shutil

import pytest
import torch

from samebits import SweepRequest
from samebits.errors import InvalidRequestError
from samebits_daemon.messages import Freeze
from samebits_daemon.server.settings import read_settings
from samebits_daemon.sweep.planning.captures import with_tensors
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite
from samebits_daemon.tensors.blob_store import BlobStore
from tests.capturing import capturing, edit


@pytest.fixture
def folder(tmp_path, monkeypatch):
    x = torch.ones(4)
    with capturing(tmp_path / "step"):
        x.neg()
    edit(tmp_path / "step", lambda index: index.update(flags=[{"matmul_precision": "high"}]))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "step"


def tensor(folder):
    return next((folder / "tensors").iterdir())


def cut(file):
    file.write_bytes(file.read_bytes()[:-9])


def manifest(folder, **fields):
    file = folder / "capture.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def op(folder, **fields):
    edit(folder, lambda index: index["ops"][0].update(fields))


def pipe(file):
    file.unlink()
    os.mkfifo(file)


DAMAGE = {
    "is not a capture: it has no capture.json": lambda f: (f / "capture.json").unlink(),
    "is a recording": lambda f: (f / "capture.json").rename(f / "recording.json"),
    "another program wrote": lambda f: manifest(f, kind="screen capture"),
    "format 2, and this samebits reads up to 1: upgrade": lambda f: manifest(f, format=2, index=7),
    "format 0, which does not exist": lambda f: manifest(f, format=0),
    "capture.json is cut": lambda f: cut(f / "capture.json"),
    "ops.json does not match its digest": lambda f: cut(f / "ops.json"),
    "ops.json is missing": lambda f: (f / "ops.json").unlink(),
    r"tensors/\w+ has 7 bytes, and not 16": lambda f: cut(tensor(f)),
    r"tensors/\w+ is missing": lambda f: shutil.rmtree(f / "tensors"),
    "is not a plain file": lambda f: pipe(tensor(f)),
    r"ops\[0\].storages\[0\].file": lambda f: op(
        f, storages=[{"dtype": "uint8", "bytes": 1, "file": "../capture.json"}]
    ),
    r"ops\[0\].op": lambda f: op(f, op="aten.neg.default; import os"),
    r"ops\[0\].library": lambda f: op(f, library="os; os.abort()"),
    r"ops\[0\].name": lambda f: op(f, name="\x1b[2J"),
    "unknown flag 'LD_PRELOAD'": lambda f: edit(f, lambda i: i.update(flags=[{"LD_PRELOAD": "x"}])),
    "flag compile is not one": lambda f: edit(f, lambda i: i.update(flags=[{"compile": True}])),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_folder_gets_a_clear_error(folder, message):
    DAMAGE[message](folder)
    with pytest.raises(InvalidRequestError, match=f"{folder}.*{message}"):
        make_plan(SweepRequest(suites=("step",)), None)


def test_a_changed_bit_in_a_tensor_is_found_before_it_is_used(folder, tmp_path):
    tensor(folder).write_bytes(b"\1" + tensor(folder).read_bytes()[1:])
    with pytest.raises(InvalidRequestError, match="an input of neg, does not match its digest"):
        with_tensors(Freeze("step", "neg", ""), read_suite(folder), BlobStore(tmp_path / "store"))


@pytest.mark.parametrize(
    ("suites", "configs", "expected"),
    [
        (["step"], [], {"captured": {"matmul_precision": "high"}}),
        (["./step/"], ["default"], {"default": {}}),
        (
            ["step"],
            ["captured,threads=1"],
            {"captured,threads=1": {"matmul_precision": "high", "threads": 1}},
        ),
        (
            ["quick", "step"],
            [],
            {
                "default": {},
                "deterministic": {"deterministic": True},
                "captured": {"matmul_precision": "high"},
            },
        ),
    ],
)
def test_it_runs_under_the_jobs_flags_unless_told_otherwise(folder, suites, configs, expected):
    plan = make_plan(SweepRequest(suites=tuple(suites), configs=tuple(configs)), None)
    assert {each.name: each.flags for each in plan.configs} == expected
    assert plan.request.suites[-1] == "step"


def test_a_soak_keeps_the_jobs_flags_and_makes_every_difference_an_error(folder):
    (config,) = make_plan(SweepRequest(suites=("step",), soak_seconds=60), None).configs
    assert config.flags == {"matmul_precision": "high", "deterministic": True, "warn_only": False}


def test_a_daemon_takes_only_the_captures_in_its_settings(folder, tmp_path):
    with pytest.raises(InvalidRequestError, match="unknown suite 'step'"):
        make_plan(SweepRequest(suites=("step",)), None, suites={})
    (tmp_path / "samebits.toml").write_text(
        'suites = ["step"]\n[[schedules]]\nname = "n"\ncron = "@daily"\nsuites = ["step"]\n'
        'configs = ["captured"]'
    )
    assert list(read_settings(tmp_path / "samebits.toml").suite_files) == [folder]
