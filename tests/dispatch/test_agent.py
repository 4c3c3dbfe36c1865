import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from samebits.errors import UnavailableError
from samebits.records import Status
from samebits_daemon.dispatch.fleet import NodeLostError
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.dispatch.node import agent, job
from samebits_daemon.dispatch.process.exit_reasons import ending, last_informative_lines
from samebits_daemon.messages import Freeze, Job, Load
from samebits_daemon.tensors.blob_store import BlobStore
from tests.dispatch import jobs


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with closing(LocalFleet(BlobStore(tmp_path_factory.mktemp("tensors")))) as fleet:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NODE_NAME", "here")
            patch.setenv("OF_THE_NODE", "kept")
            patch.setenv("OMP_NUM_THREADS", "7")
            fleet.inventory = fleet.discover()
        yield fleet


@pytest.fixture
def cpu(fleet):
    return next(device for device in fleet.inventory.devices if device.vendor == "cpu")


@pytest.fixture
def node(fleet, cpu):
    return fleet.node(cpu)


def test_a_case_is_frozen_and_run(fleet, cpu, tmp_path):
    assert cpu.node == "here"
    ((output,),) = jobs.freeze_and_observe(fleet, [cpu], tmp_path)
    assert output


def test_a_crash_costs_its_task_alone(node, cpu, tmp_path):
    names = "fine", "shout", "fine", "segfault", "leave", "fine"
    results = jobs.run(node, jobs.deeds(cpu, tmp_path, *names))
    assert [result.status for result in results] == ["ok"] * 3 + ["crashed"] * 2 + ["ok"]
    assert results[3].reason == (
        "the runner was killed by SIGSEGV; its last output: about to read address zero"
    )
    assert results[4].reason.startswith("the runner exited with status 7")
    first, second, third = (tmp_path / "pids").read_text().split()
    assert first == second != third
    jobs.eventually(lambda: jobs.gone(jobs.noted(tmp_path, "orphan"), int(third)))


def test_runners_that_hang_even_in_native_code_are_killed_at_the_deadline(node, cpu, tmp_path):
    results = jobs.run(node, jobs.deeds(cpu, tmp_path, "hang", "deadlock", timeout=2))
    assert [result.status for result in results] == [Status.TIMEOUT] * 2
    assert all("deadline of 2 s (--timeout sets it)" in result.reason for result in results)
    jobs.eventually(lambda: jobs.gone(*jobs.noted(tmp_path, "hanging")))


def test_a_suite_that_cannot_be_imported_fails_its_own_tasks_once(node, cpu, tmp_path):
    tries = tmp_path / "tries"
    source = f"import os\nos.write(os.open({str(tries)!r}, os.O_CREAT | os.O_APPEND | 1), b'x')\n"
    crashing = jobs.write_suite(tmp_path, "crashing", source + "os.abort()")
    raising = jobs.write_suite(tmp_path, "raising", "raise KeyError('no such thing')")
    good = jobs.trouble(tmp_path)
    tasks = (
        Freeze("crashing", "a", ""),
        Load(good),
        Freeze("raising", "a", ""),
        Freeze("crashing", "b", ""),
        Freeze("absent", "a", ""),
        Freeze("trouble", "fine", ""),
    )
    results = jobs.run(node, Job(cpu, {}, (crashing, raising), tasks, 120))
    assert [r.status for r in results] == ["crashed", "ok", "error", "crashed", "error", "ok"]
    assert f"SIGABRT while importing {crashing.path}" in results[3].reason
    assert "segfault" in [workload.name for workload in results[1].answer.workloads]
    assert "no such thing" in results[2].reason
    assert tries.read_text() == "x"


def test_a_runner_has_its_nodes_environment_and_its_flags(node, cpu, tmp_path):
    job_id = node.start(jobs.deeds(cpu, tmp_path, "look", flags={"threads": 1}))
    assert jobs.eventually(lambda: node.poll(job_id).flags)["threads"] == 1
    jobs.collect(node, job_id)
    assert node.poll(job_id).flags == {}  # they are sent once
    node.finish(job_id)
    seen = jobs.noted(tmp_path, "seen")
    wanted = {"OF_THE_NODE": "kept", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert wanted.items() <= seen["environment"].items()
    assert (seen["cwd"], seen["stdin"], seen["group"]) == (str(Path.cwd()), "", seen["pid"])


def test_impossible_flags_start_no_runner(node, cpu, tmp_path, monkeypatch):
    monkeypatch.delattr(job, "RunnerProcess")
    old = replace(cpu, features=())
    results = jobs.run(node, jobs.deeds(old, tmp_path, "fine", "fine", flags={"cpu_isa": "avx2"}))
    assert [result.status for result in results] == [Status.UNSUPPORTED] * 2


def test_a_device_that_cannot_be_opened_fails_every_task(node, cpu, tmp_path):
    card = replace(cpu, vendor="nvidia", torch_device="cuda:0", uuid="GPU-none")
    first, second = jobs.run(node, jobs.deeds(card, tmp_path, "fine", "fine"))
    assert first == second
    assert first.status is not Status.OK
    assert not (tmp_path / "pids").exists()


def test_a_fault_of_the_agent_becomes_results(node, cpu, tmp_path):
    results = jobs.run(node, jobs.deeds(cpu, tmp_path, "fine", "fine", flags={"typo": 1}))
    assert [result.reason for result in results] == ["the node agent failed: KeyError: 'typo'"] * 2


def test_a_runner_that_retires_is_replaced(node, cpu, tmp_path):
    results = jobs.run(node, jobs.deeds(cpu, tmp_path, "fine", "poison", "fine"))
    assert [(each.status, each.retire) for each in results] == [
        ("ok", False),
        ("error", True),
        ("ok", False),
    ]
    assert len(set((tmp_path / "pids").read_text().split())) == 2


def test_among_hundreds_of_quick_tasks_a_crash_is_laid_to_its_own(node, cpu, tmp_path):
    names = ["fine"] * 300 + ["segfault"] + ["fine"] * 300
    results = jobs.run(node, jobs.deeds(cpu, tmp_path, *names))
    assert [each.status == "ok" for each in results] == [name == "fine" for name in names]
    assert len((tmp_path / "pids").read_text().split()) == 600  # and none ran twice


def test_finish_ends_a_running_job(node, cpu, tmp_path):
    job_id = node.start(jobs.deeds(cpu, tmp_path, "hang", "fine"))
    hanging = jobs.noted(tmp_path, "hanging")
    node.finish(job_id)
    jobs.eventually(lambda: jobs.gone(*hanging))
    assert not (tmp_path / "pids").exists()
    with pytest.raises(NodeLostError, match="has no job"):
        node.poll(job_id)


def test_get_returns_what_fits_a_message(node, cpu, monkeypatch, tmp_path):
    blobs = [bytes([number]) * 10 for number in range(3)]
    node.put(blobs)
    digests = [BlobStore(tmp_path).put(blob) for blob in blobs]
    job_id = node.start(Job(cpu, {}, (), (), 1))
    for limit, count in ((5, 0), (25, 2), (30, 3)):
        monkeypatch.setattr(agent, "MESSAGE_BYTES", limit)
        assert node.get(job_id, digests) == blobs[:count]
    with pytest.raises(NodeLostError, match="is missing"):
        node.get(job_id, ["0" * 32])
    node.finish(job_id)


def test_a_node_without_torch_is_unreached(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(LocalFleet(BlobStore(tmp_path))) as fleet:
        inventory = fleet.discover()
    assert inventory.devices == ()
    assert "No module named 'torch'" in inventory.unreached[0].reason
    with pytest.raises(UnavailableError, match="closed"):
        fleet.discover()


OWNER = """
import pathlib, sys
from samebits.records import Device
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.tensors.blob_store import BlobStore
from tests.dispatch import jobs

folder = pathlib.Path(sys.argv[1])
cpu = Device(id="a", node="a", vendor="cpu", model="", torch="")
LocalFleet(BlobStore(folder)).node(cpu).start(jobs.deeds(cpu, folder, "hang"))
assert not {"ray", "torch"} & sys.modules.keys()
input()
"""


def test_nothing_outlives_an_owner_that_is_killed(tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path],
        stdin=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(temporary)},
    ) as owner:
        hanging = jobs.noted(tmp_path, "hanging")
        assert list(temporary.glob("samebits*"))
        owner.kill()
    jobs.eventually(lambda: jobs.gone(*hanging) and not list(temporary.glob("samebits*")))


def test_stack_dumps_are_passed_over():
    output = (
        b"terminate called after throwing an instance of 'c10::Error'\n  what():  bad\x07 index\n"
        b"Exception raised from f at a.cpp:1 (most recent call first):\nframe #0: c10::Error\n\n"
        b"Fatal Python error: Aborted\n\nCurrent thread 0x7f (most recent call first):\n"
        b'  File "a.py", line 1 in f\n\nExtension modules: numpy (total: 1)\n'
    )
    assert last_informative_lines(output) == "what():  bad  index"
    assert ending(-40) == "was killed by signal 40"
