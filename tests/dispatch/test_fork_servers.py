"""A forked runner must be what a new Python would be, and processes must not share a server."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from samebits.records import Device
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process import runner_starter
from samebits_daemon.dispatch.process.runner_starter import READ_AFTER_IMPORT, RunnerStarter
from samebits_daemon.dispatch.process.scratch import Scratch
from tests.dispatch import jobs

CPU = Device(id="a", node="a", vendor="cpu", model="", torch="")


@pytest.fixture(scope="module")
def starter():
    with closing(RunnerStarter()) as starter:
        yield starter


def run(starter, folder, *deeds, flags=None, process=0, **variables):
    job = replace(jobs.deeds(CPU, folder, *deeds, flags=flags, timeout=30), process=process)
    with closing(Agent(os.environ | variables, Scratch(), starter=starter)) as node:
        return jobs.run(node, job)


def look(starter, folder, **options):
    assert run(starter, folder, "look", **options)[0].status == "ok"
    return jobs.noted(folder, "seen")


def test_each_process_has_its_own_hash_seed_and_memory_layout(starter, tmp_path):
    first, again, second, unnumbered = (
        look(starter, tmp_path, process=process) for process in (0, 0, 1, None)
    )
    assert first["pid"] != again["pid"]
    assert first["agent"] == again["agent"] != os.getpid() == unnumbered["agent"]
    for fact in ("hash", "address"):
        assert first[fact] == again[fact]
        assert len({each[fact] for each in (first, second, unnumbered)}) == 3
    for each in (first, unnumbered):
        each["environment"] = {n: v for n, v in each["environment"].items() if "/caches-" not in v}
    for fact in ("environment", "cwd", "stdin", "threads"):
        assert first[fact] == unnumbered[fact]
    assert first["group"] == first["pid"]


def test_nothing_passes_from_one_runner_to_the_next(starter, tmp_path, monkeypatch):
    strict = look(starter, tmp_path, flags={"deterministic": True}, SAMEBITS_OF_A_TEST="1")
    monkeypatch.chdir(tmp_path)
    plain = look(starter, tmp_path)
    assert strict["agent"] == plain["agent"]
    assert (strict["deterministic"], plain["deterministic"]) == (True, False)
    assert plain["cwd"] == str(tmp_path)
    for name in ("CUBLAS_WORKSPACE_CONFIG", "SAMEBITS_OF_A_TEST"):
        assert name in strict["environment"]
        assert name not in plain["environment"]


def test_a_variable_that_an_import_may_read_gets_another_server(starter, tmp_path):
    usual = look(starter, tmp_path)
    assert look(starter, tmp_path, flags={"aten_isa": "default"})["agent"] != usual["agent"]


def test_a_runner_that_will_observe_imports_torch_with_its_own_thread_count(starter, tmp_path):
    preparing = look(starter, tmp_path, flags={"threads": 1})
    job = jobs.deeds(CPU, tmp_path, "look", flags={"threads": 1})
    with closing(Agent(os.environ, Scratch(), starter=starter)) as node:
        jobs.run(node, replace(job, process=0, observes_later=True))
    observing = jobs.noted(tmp_path, "seen")
    assert observing["agent"] != preparing["agent"]
    assert (
        b"\0OMP_NUM_THREADS=1\0" in b"\0" + Path(f"/proc/{observing['agent']}/environ").read_bytes()
    )


READS = """
import json, os
read, getitem = set(), os._Environ.__getitem__
os._Environ.__getitem__ = lambda self, name: (read.add(os.fsdecode(name)), getitem(self, name))[1]
from samebits_daemon.runner import fork_server
for name in fork_server.ALWAYS_IMPORTED:
    __import__(name)
print(json.dumps(list(read)))
"""


def test_no_import_reads_a_variable_that_is_set_after_the_fork():
    # Without them, since some imports copy the whole environment.
    early = {name: v for name, v in os.environ.items() if not name.startswith(READ_AFTER_IMPORT)}
    read = json.loads(subprocess.check_output([sys.executable, "-c", READS], env=early))
    assert "TORCH_LOGS" in read
    assert [name for name in read if name.startswith(READ_AFTER_IMPORT)] == []


def test_the_end_of_a_forked_runner_is_described(starter, tmp_path):
    crash, leaving, after = run(starter, tmp_path, "segfault", "leave", "fine")
    assert "killed by SIGSEGV; its last output: about to read address zero" in crash.reason
    assert leaving.reason.startswith("the runner exited with status 7")
    assert after.status == "ok"


@pytest.mark.parametrize(
    "at_start",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=1).start()",
        "device = open('/dev/zero')",
    ],
)
def test_a_server_with_a_thread_or_an_open_device_does_not_fork(starter, tmp_path, at_start):
    (tmp_path / "sitecustomize.py").write_text(at_start)
    assert look(starter, tmp_path, PYTHONPATH=str(tmp_path))["agent"] == os.getpid()


def test_a_killed_server_takes_its_runner_along_and_later_tasks_still_run(tmp_path):
    job = replace(jobs.deeds(CPU, tmp_path, "look", "hang", "fine"), process=0)
    with closing(Agent(os.environ, Scratch())) as node:
        started = node.start(job)
        hanging = jobs.noted(tmp_path, "hanging")
        os.kill(jobs.noted(tmp_path, "seen")["agent"], signal.SIGKILL)
        assert [each.status for each in jobs.collect(node, started)] == ["ok", "crashed", "ok"]
        jobs.eventually(lambda: jobs.gone(*hanging))


def test_an_idle_server_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(runner_starter, "CHECK_SECONDS", 0.05)
    with closing(starter := RunnerStarter()):
        server = look(starter, tmp_path)["agent"]
        assert not jobs.gone(server)
        starter.idle_seconds = 0.1
        jobs.eventually(lambda: jobs.gone(server))
