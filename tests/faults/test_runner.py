"""Real runners that eat memory, are stopped, or die between cases.

Segfaults and hangs are in tests/dispatch/test_agent.py and tests/sweep/test_mishaps.py.
"""

import os
import signal
import subprocess
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from samebits.records import Device
from samebits_daemon.dispatch.memory.node_memory import NodeMemory
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process import runner_process
from samebits_daemon.dispatch.process.scratch import Scratch
from tests.dispatch import jobs
from tests.faults.test_runner_memory import GIB, MIB, meminfo, write

CPU = Device(id="cpu:here", node="here", vendor="cpu", model="", torch="")


@pytest.fixture
def node():
    with closing(Agent(os.environ, Scratch())) as agent:
        yield agent


def test_each_fault_costs_its_own_case_and_no_other(node, tmp_path, monkeypatch):
    monkeypatch.setattr(runner_process, "STOPPED_SECONDS", 0.5)
    # What torch itself takes depends on its build, so a first runner sets the scale.
    job = replace(jobs.deeds(CPU, tmp_path, "fine"), keep_alive=True)
    job_id = node.start(job)
    jobs.collect(node, job_id)
    first = int((tmp_path / "pids").read_text())
    memory = psutil.Process(first).memory_info()
    limit = round((memory.rss - memory.shared) / 2**30 + 0.5, 2)

    os.kill(first, signal.SIGKILL)  # while it has no case
    jobs.eventually(lambda: jobs.gone(first) and psutil.Process(first).num_threads() == 1)
    node.start(replace(jobs.deeds(CPU, tmp_path, "fine", "stop"), continues=job_id))
    fine, stopped = jobs.collect(node, job_id)
    node.finish(job_id)
    assert (fine.status, stopped.status) == ("ok", "timeout")
    assert stopped.reason == "the runner was stopped by a signal, and killed after 0.5 s"

    # Two leaks together would pass the limit.
    job = jobs.deeds(CPU, tmp_path, "fine", "eat", "fine", "leak", "leak", "fine")
    results = jobs.run(node, replace(job, memory_limit_gib=limit))
    assert [result.status for result in results] == ["ok", "crashed", "ok", "ok", "ok", "ok"]
    assert results[1].reason == f"the runner was killed at its memory limit of {limit:g} GiB"
    _, _, eater, leaker, *_, fresh = map(int, (tmp_path / "pids").read_text().split())
    assert eater != leaker != fresh
    assert jobs.gone(eater, leaker)


def test_a_case_that_other_runners_crowd_out_gets_one_more_try(tmp_path):
    class Tight(NodeMemory):
        """Short of memory for as long as a runner that has said so is alive."""

        def left(self):
            hanging = tmp_path / "hanging"
            short = hanging.exists() and not jobs.gone(jobs.noted(tmp_path, "hanging")[0])
            if short:
                hangs.add(jobs.noted(tmp_path, "hanging")[0])
            return MIB if short else 8 * GIB

    hangs = set()
    write(tmp_path, meminfo(16 * GIB, 8 * GIB))
    with (
        closing(Agent(os.environ, Scratch(), memory=Tight(root=tmp_path))) as node,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as other,
    ):
        memory_limit = node._resources.memory.admit(other.pid, None)
        results = jobs.run(node, jobs.deeds(CPU, tmp_path, "fine", "hang", "fine"))
        node._resources.memory.release(memory_limit)
    assert [result.status for result in results] == ["ok", "crashed", "ok"]
    assert ("running out of memory" in results[1].reason, len(hangs)) == (True, 2)
