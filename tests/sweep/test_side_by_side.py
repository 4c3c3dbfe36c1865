"""A CPU holds as many runners at once as its node has room for."""

import os
import threading

import pytest

from samebits_daemon import messages as m
from samebits_daemon.dispatch.memory.node_memory import NodeMemory
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.store import Store
from tests.faults.test_runner_memory import GIB, meminfo, write
from tests.store.test_suspects import Scripted
from tests.sweeping import ThisMachine, sweep

# Neither can end unless the other is running.
MEETING = """
import pathlib, time, samebits, torch

@samebits.workload(inputs=lambda: (torch.ones(2),))
def meet(x):
    if torch.get_num_threads() == 2:  # the trial run and the reference have one
        here = pathlib.Path({folder!r})
        (here / f"came-{{torch.are_deterministic_algorithms_enabled()}}").touch()
        while len(list(here.glob("came-*"))) < 2:
            time.sleep(0.01)
    return x + 1
"""


def test_real_runners_of_two_configs_run_at_once_with_their_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(Agent, "cpu_runners", lambda _, threads: 4 // threads)
    (tmp_path / "meeting.py").write_text(MEETING.format(folder=str(tmp_path)))
    swept = sweep(tmp_path, tmp_path / "meeting.py", fleet=ThisMachine, processes=1)
    assert [(o.status, o.flags["threads"]) for o in swept.observations()] == [("ok", 2)] * 2


@pytest.mark.parametrize(("runners", "jobs"), [(1, 2), (3, 2), (6, 6), (64, 8)])
def test_spare_room_divides_the_cases_and_is_never_exceeded(tmp_path, runners, jobs):
    class Roomy(Scripted):
        together = threading.Barrier(min(runners, jobs), timeout=120)
        sizes = []  # noqa: RUF012

        def cpu_runners(self, threads):
            return runners

        def start(self, job, *_):
            if isinstance(job.tasks[0], m.Observe):
                self.sizes.append(len(job.tasks))
                self.together.wait()
            return super().start(job)

    with Store(tmp_path) as store:
        fleet = Roomy(store, nodes="a", workloads=400)
        report = fleet.sweep(configs=("default", "deterministic"), processes=1)
        assert (
            len({(o.workload, o.config) for o in store.observations.list_observations("latest")})
            == 800
        )
    assert (report.sweep.coverage.ok, sum(fleet.sizes), len(fleet.sizes)) == (800, 800, jobs)


@pytest.mark.parametrize(
    ("cores", "free_gib", "threads", "runners"),
    [(16, 100, 2, 8), (16, 100, 5, 3), (16, 9, 2, 2), (1, 100, 2, 1), (16, 1, 2, 1)],
)
def test_cores_and_memory_bound_the_runners(
    tmp_path, monkeypatch, cores, free_gib, threads, runners
):
    monkeypatch.setattr("samebits_daemon.dispatch.node.agent.usable_cores", lambda _: cores)
    write(tmp_path, meminfo(128 * GIB, free_gib * GIB))
    agent = Agent(os.environ, Scratch(), memory=NodeMemory(root=tmp_path))
    try:
        assert agent.cpu_runners(threads) == runners
    finally:
        agent.close()


LOGGING = """
import os, samebits, torch

def log(event):
    if torch.get_num_threads() == 2:  # the trial run and the reference have one
        with open({log!r}, "a") as file:
            print(event, os.getpid(), file=file)

log("import")

@samebits.workload(inputs=lambda: (torch.ones(2),))
def logged(x):
    log("call")
    assert torch.get_num_threads() == 1 or torch.are_deterministic_algorithms_enabled()
    return x + 1
"""


@pytest.mark.slow
def test_runners_import_a_slow_file_together_and_then_run_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(Agent, "cpu_runners", lambda _, threads: 2 // threads)
    monkeypatch.setattr("samebits_daemon.dispatch.task_dispatcher.SLOW_IMPORT_SECONDS", 0)
    (tmp_path / "logged.py").write_text(LOGGING.format(log=str(tmp_path / "log")))
    swept = sweep(tmp_path, tmp_path / "logged.py", repeats=2)
    assert [(o.config, o.status, o.flags["threads"]) for o in swept.observations()] == [
        ("default", "error", 2),
        ("deterministic", "ok", 2),
    ]
    # An observation ends at its first failure, so the second runner of `default` is never used.
    events, pids = zip(*map(str.split, (tmp_path / "log").read_text().splitlines()), strict=True)
    assert events == (*["import"] * 2, "call", *["import"] * 2, *["call"] * 4)
    assert pids[5] == pids[6] != pids[7] == pids[8]
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)  # noqa: PTH110
