"""Runs the golden cases on one device, and notes what happens as it happens."""

import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, auto

from samebits.records import Device, Status
from samebits_daemon.dispatch.fleet import Node
from samebits_daemon.gate.golden import Expected, Golden
from samebits_daemon.messages import Job, Load, Observe, Ran, Result, Task

_RERUN_SECONDS, _MOST_RERUNS = 2.0, 100
_NO_TIMEOUT = 1e9  # the budget ends a hang, and a slow first call is not cut short


class Mishap(Enum):
    MISMATCH = auto()
    DEVICE_ERROR = auto()  # after which the process could no longer use the device
    FAILED = auto()  # an error or a crash, which may have any cause
    NOT_RUN = auto()  # for a reason that says nothing about the device, such as a lack of memory


@dataclass(frozen=True)
class Failure:
    expected: Expected
    mishap: Mishap
    detail: str  # a mismatch's digest, or else the reason


@dataclass
class DeviceRun:
    """Another thread may read it at any time, since `run` may never return."""

    device: Device
    golden: Golden
    matched: dict[Expected, float] = field(default_factory=dict)  # with the monotonic time
    failures: list[Failure] = field(default_factory=list)  # each in a process of its own
    running: tuple[Expected, float] | None = None  # and since when

    def run(self, node: Node, stop: threading.Event) -> None:
        """After one failure, a fresh process repeats that case and goes on. A second ends it."""
        for config in self.golden.configs:
            due = [each for each in self.golden.results if each.config == config]
            while due and len(self.failures) < 2 and not stop.is_set():
                self._until_a_failure(node, due, stop)
                due = [each for each in due if each not in self.matched]

    def _until_a_failure(self, node: Node, due: Sequence[Expected], stop: threading.Event) -> None:
        suites = tuple(each.suite() for each in self.golden.suites)
        tasks: tuple[Task, ...] = (*map(Load, suites), *map(self._task, due))
        flags = self.golden.configs[due[0].config]
        process = None if self.failures else 0  # a rerun shares nothing with the first process
        job = Job(self.device, flags, suites, tasks, _NO_TIMEOUT, process=process)
        with closing(_results(node, job, stop)) as results:
            for _ in suites:
                if (result := next(results, None)) is None:
                    return None
                if result.status is not Status.OK:
                    return self.failures.append(Failure(due[0], Mishap.NOT_RUN, result.reason))
            for expected in due:
                self.running = (expected, time.monotonic())
                if (result := next(results, None)) is None:
                    return None
                self.running = None
                if failure := _failure(expected, result):
                    return self.failures.append(failure)
                self.matched[expected] = time.monotonic()
        return None

    def _task(self, expected: Expected) -> Observe:
        repeats = 1
        if any(each.expected == expected for each in self.failures):  # the fault may be a rare one
            repeats = max(1, int(min(_MOST_RERUNS, _RERUN_SECONDS / (expected.seconds or 1e-9))))
        return Observe(self.golden.cases[expected.case], expected.check, repeats, first=False)


def _results(node: Node, job: Job, stop: threading.Event) -> Generator[Result, None, None]:
    started = node.start(job)
    try:
        while not stop.is_set():
            batch = node.poll(started)
            yield from () if stop.is_set() else batch.results  # or they may say "cancelled"
            if batch.done:
                return
    finally:
        node.finish(started)


def _failure(expected: Expected, result: Result) -> Failure | None:
    if result.status is Status.OK and isinstance(result.answer, Ran):
        wrong = [each for each in result.answer.runs.digests if each != expected.digest]
        return Failure(expected, Mishap.MISMATCH, wrong[0]) if wrong else None
    # A card's own "illegal memory access" or "Memory access fault" is not a lack of memory.
    no_memory = "memory" in result.reason.lower().replace("memory access", "")
    if no_memory or result.status not in (Status.ERROR, Status.CRASHED):
        return Failure(expected, Mishap.NOT_RUN, result.reason)
    return Failure(expected, Mishap.DEVICE_ERROR if result.retire else Mishap.FAILED, result.reason)
