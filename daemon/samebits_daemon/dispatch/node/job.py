"""Runs a job's tasks, restarting the runner as needed, and gives each task exactly one result."""

import threading
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import takewhile
from queue import SimpleQueue

from samebits.records import Device, FlagValue, Status
from samebits_daemon.dispatch.memory.watchdog import MemoryWatchdog
from samebits_daemon.dispatch.node.device_locks import DeviceLocks
from samebits_daemon.dispatch.node.launches import launch_for
from samebits_daemon.dispatch.process import interpreters
from samebits_daemon.dispatch.process.runner_process import Answer, RunnerProcess
from samebits_daemon.dispatch.process.runner_starter import RunnerStarter
from samebits_daemon.dispatch.process.scratch import KILL_SECONDS, Scratch
from samebits_daemon.messages import (
    Batch,
    Examination,
    Freeze,
    Load,
    Perturb,
    PerturbElements,
    Probe,
    ReadBack,
    Result,
    Setup,
    Task,
    suite_of,
)
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.flags import values
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.model.names import listed
from samebits_daemon.tensors.blob_store import BlobStore

START_SECONDS = 300.0  # a cold import of torch from a network file system takes minutes
LOAD_SECONDS = 60.0
_BYTES_PER_DEADLINE = 256 << 20
_DEADLINES_FOR_FLOORS = 8  # a set of floors runs the reference 5 to 18 times


def _time_factor(task: Task) -> int:
    """samebits' own runs of a case have one thread, and pass over its inputs many times."""
    if not isinstance(task, Examination):
        return 1
    runs = _DEADLINES_FOR_FLOORS if isinstance(task, Perturb | PerturbElements) else 1
    return runs * (1 + task.case.size // _BYTES_PER_DEADLINE)


@dataclass(frozen=True, kw_only=True)
class NodeResources:
    """What all of a node's runners have in common."""

    environment: Mapping[str, str]
    inputs: BlobStore
    scratch: Scratch
    interpreters: interpreters.Interpreters
    device_locks: DeviceLocks
    memory: MemoryWatchdog
    starter: RunnerStarter


class RunningJob:
    """A job that starts at once in its own thread. Without a device, its runner can only probe."""

    def __init__(
        self,
        resources: NodeResources,
        outputs: BlobStore,
        tasks: Sequence[Task],
        *,
        timeout_seconds: float,
        device: Device | None = None,
        wanted: values.Flags | None = None,
        suites: Sequence[Suite] = (),
        keep_alive: bool = False,
        interpreter: str = "",
        memory_limit_gib: float | None = None,
        process: int | None = None,
        processes: int = 1,
        observes_later: bool = False,
    ) -> None:
        self.outputs = outputs
        self._resources = resources
        self._waiting: SimpleQueue[Sequence[Task] | None] = SimpleQueue()  # None: no more
        self._waiting.put(tasks)
        if not keep_alive:
            self._waiting.put(None)
        self._timeout = timeout_seconds
        self._memory_limit_gib = memory_limit_gib
        self._device = device
        self._interpreter = interpreter
        self._keep_alive = keep_alive
        self._wanted = wanted or {}
        self._process, self._processes = process, processes
        self._prepares = (
            not observes_later
            and bool(tasks)
            and isinstance(tasks[0], Probe | Load | Freeze | Examination)
        )
        self._suites = {suite.name: suite for suite in suites}

        self._runner: RunnerProcess | None = None
        self._loaded: set[str] = set()  # the suites that the current runner has loaded
        self._load_failures: dict[str, Result] = {}
        self._start_failure: Result | None = None

        self._results: deque[Result] = deque()
        self._read_back: deque[dict[str, FlagValue]] = deque(maxlen=1)  # until it is taken
        self._taking = threading.Lock()
        self._done = threading.Event()
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._work, name="samebits-job", daemon=True)
        self._thread.start()

    def take(self, wait_seconds: float | None) -> Batch:
        done = self._done.wait(wait_seconds)
        with self._taking:
            results = tuple(self._results.popleft() for _ in range(len(self._results)))
            read_back = self._read_back.pop() if self._read_back else {}
        return Batch(results, read_back, done)

    def extend(self, tasks: Sequence[Task]) -> None:
        self._done.clear()
        self._waiting.put(tasks)

    def cancel(self) -> None:
        self._cancelled.set()
        self._waiting.put(None)

    def join(self) -> None:
        self._thread.join(2 * KILL_SECONDS)

    def _work(self) -> None:
        try:
            while (tasks := self._waiting.get()) is not None:
                with self._device_lock():
                    self._run(tasks)
                    self._done.set()
                    if not self._keep_alive:
                        self._retire()  # only now is the card's memory free
        finally:
            self._done.set()
            self._retire()

    def _device_lock(self) -> AbstractContextManager[None]:
        if self._device is None:
            return nullcontext()
        return self._resources.device_locks.taken(self._device, self._cancelled)

    def _run(self, tasks: Sequence[Task]) -> None:
        place = 0
        # a crash can give a task its result before an earlier task has one
        early: dict[int, Result] = {}
        evicted: set[int] = set()  # killed to make room for other runners, so tried once more
        while place < len(tasks):
            for answered, result in self._guarded(tasks, place, early, evicted):
                early[answered] = result
                while place in early:
                    self._results.append(early.pop(place))
                    place += 1

    def _guarded(
        self, tasks: Sequence[Task], start: int, answered: Container[int], evicted: set[int]
    ) -> Iterator[tuple[int, Result]]:
        """Run some tasks from `start` on, and yield each result with its task's index."""
        try:
            if result := self._without_running(tasks[start]):
                yield start, result
                return
            factor = _time_factor(tasks[start])
            if start in evicted:
                with self._resources.memory.second_try:
                    yield from ((start, x.result) for x in self._ask_all([tasks[start]], factor))
                return

            def goes_along(at: int) -> bool:
                is_due = at not in answered and at not in evicted
                return is_due and self._is_ready(tasks[at]) and _time_factor(tasks[at]) == factor

            places = takewhile(goes_along, range(start, len(tasks)))
            for answer in self._ask_all((tasks[at] for at in places), factor):
                if answer.evicted:
                    evicted.add(start + answer.place)
                else:
                    yield start + answer.place, answer.result
        except Exception as error:
            # The runner is in an unknown state, and the next task would meet the same fault.
            reason = f"the node agent failed: {type(error).__name__}: {error}"
            self._start_failure = Result(Status.ERROR, reason)

    def _is_ready(self, task: Task) -> bool:
        suite = suite_of(task)
        return suite in self._loaded if suite is not None else not isinstance(task, Load)

    def _without_running(self, task: Task) -> Result | None:
        """Get a runner ready for the task, or return the task's result if it is not to be run."""
        if self._cancelled.is_set():
            return Result(Status.LOST, "the job was cancelled")
        suite = suite_of(task)
        if suite in self._load_failures:
            return self._load_failures[suite]
        if self._start_failure is None and self._runner is not None and self._runner.is_unusable():
            self._retire()
        if self._start_failure is None and self._runner is None:
            self._start_failure = self._start()
        if self._start_failure is not None:
            return self._start_failure
        if isinstance(task, Load):
            return self._load(task.suite)
        if suite is not None and suite not in self._loaded:
            if suite not in self._suites:
                return Result(Status.ERROR, f"the job does not carry suite {suite!r}")
            if self._load(self._suites[suite]).status is not Status.OK:
                return self._load_failures[suite]
        if self._runner is None:
            return Result(Status.ERROR, "the device became unusable before the task began")
        return None

    def _start(self) -> Result | None:
        """Start a runner. If that fails, return the result that all remaining tasks get."""
        effective: dict[str, FlagValue] = {}
        if self._device is not None:
            if reason := values.impossible(self._wanted, self._device):
                return Result(Status.UNSUPPORTED, reason)
            effective = values.effective(self._wanted, self._device)
        self.outputs.folder.mkdir(parents=True, exist_ok=True)
        resources = self._resources
        launch = launch_for(
            resources.environment,
            self._device,
            effective,
            python=resources.interpreters[self._interpreter] if self._interpreter else "",
            built_in_suites=[name for name, suite in self._suites.items() if not suite.path],
            prepares=self._prepares,
        )
        start = resources.starter.ready(
            launch,
            self._process,
            self._processes,
            self._cancelled,
            START_SECONDS,
            alone=not self._prepares,
        )
        self._runner = RunnerProcess(
            start, resources.scratch, self._cancelled, resources.memory, self._memory_limit_gib
        )
        folders = str(self._resources.inputs.folder.absolute()), str(self.outputs.folder)
        memory, limit_gib = self._resources.memory, self._memory_limit_gib
        sizes = memory.limit(limit_gib), memory.largest_case(limit_gib)
        setup = Setup(self._device, effective, *folders, *sizes)
        result = self._ask(setup, START_SECONDS, "while starting")
        if result.status is not Status.OK:
            self._retire()
            return Result(result.status, result.reason)
        if isinstance(result.answer, ReadBack):
            self._read_back.append(result.answer.flags)
        return None

    def _load(self, suite: Suite) -> Result:
        seconds = max(self._timeout, LOAD_SECONDS)
        self._suites[suite.name] = suite
        result = self._ask(Load(suite), seconds, f"while importing {suite.path or suite.name}")
        if result.status is not Status.OK:
            self._load_failures[suite.name] = Result(result.status, result.reason)
        elif self._runner is not None:
            self._loaded.add(suite.name)
        return result

    def _ask(self, message: Setup | Load, seconds: float, doing: str) -> Result:
        if self._runner is None:
            return Result(Status.ERROR, "the device became unusable before the task began")
        result = self._runner.ask(message, seconds, doing)
        if result.retire or not self._runner.alive:
            self._retire()
        return result

    def _ask_all(self, tasks: Iterable[Task], time_factor: int) -> Iterator[Answer]:
        runner, retired = self._runner, False
        assert runner is not None
        on_card = self._device is not None and self._device.vendor != "cpu"
        for answer in runner.ask_all(tasks, self._timeout * time_factor):
            result, ops, retired = answer.result, answer.fell_back, answer.result.retire
            if on_card and ops and result.status not in BROKEN:
                # This is the CPU's result, and it would look as if the card agreed with the CPU.
                reason = f"{listed([op or 'an op' for op in ops])} fell back to the CPU"
                yield answer._replace(result=Result(Status.UNSUPPORTED, reason, result.seconds))
                if "" in ops:  # this process will not warn again
                    runner.kill()
                    break
            else:
                yield answer
        if retired or not runner.alive:
            self._retire()

    def _retire(self) -> None:
        runner, self._runner = self._runner, None
        self._loaded.clear()
        if runner is not None:
            runner.close()
