"""A golden of three results, and a node whose devices answer from a script."""

import threading
from datetime import UTC, datetime

from samebits.records import Check, Device, Status
from samebits_daemon.gate.device_run import DeviceRun
from samebits_daemon.gate.golden import Expected, Golden, GoldenSuite
from samebits_daemon.messages import Batch, Load, Ran, Result
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Runs
from samebits_daemon.sweep.planning.sources import BUILT_IN

RIGHT = "0" * 32
HANGS = object()


def card(number=0, **facts):
    known = {"vendor": "nvidia", "model": "H100", "torch": "2.13.0", "peer_group": "a" * 16}
    name = f"nvidia:GPU-{number:08}-1111-2222-3333-444455556666"
    return Device(id=name, node="n", torch_device=f"cuda:{number}", **known | facts)


def golden(device=None):
    return Golden(
        recorded_at=datetime(2026, 1, 1, tzinfo=UTC),
        device=device or card(),
        suites=(GoldenSuite(name="card", version=BUILT_IN["card"]),),
        configs={"deterministic": {"deterministic": True}},
        cases={name: Case(id=name, suite="card", workload=name, dtype="int8") for name in "abc"},
        results=tuple(
            Expected(
                case=name, check=Check.FORWARD, config="deterministic", digest=RIGHT, seconds=1
            )
            for name in "abc"
        ),
    )


def gives(*digests):
    return Result(Status.OK, answer=Ran(Runs(count=len(digests), digests=digests)))


class ScriptedNode:
    """Each of `processes` maps the cases that go wrong in it, or "start", to their results."""

    def __init__(self, *processes):
        self.processes, self.jobs, self.finished = list(processes), [], 0
        self.stop = threading.Event()

    def start(self, job):
        self.jobs.append(job)
        self._script = self.processes.pop(0) if self.processes else {}
        self._tasks = list(job.tasks)
        return "job"

    def poll(self, job):
        task = self._tasks.pop(0)
        name = "start" if isinstance(task, Load) else task.case.id
        if (result := self._script.get(name, gives(RIGHT))) is HANGS:
            self.stop.set()  # as the end of the budget does
            result = Result(Status.LOST, "the runner was cancelled")
        return Batch((result,), {}, done=not self._tasks)

    def finish(self, job):
        self.finished += 1


def ran(node, number=0, **facts):
    run = DeviceRun(card(number, **facts), golden())
    run.run(node, node.stop)
    assert node.finished == len(node.jobs)
    return run
