"""Sends tasks to a device and returns their results."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Protocol, TypeVar

from msgspec import structs

from samebits.records import Device, Status
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.concurrency import merged
from samebits_daemon.dispatch.fleet import Fleet, Node, NodeLostError, RemoteNode
from samebits_daemon.dispatch.ready_runners import ReadyRunners
from samebits_daemon.dispatch.refusals import in_order, refusals
from samebits_daemon.dispatch.routines import Pending, pause
from samebits_daemon.dispatch.tensor_transfer import TensorTransfer
from samebits_daemon.messages import (
    Frozen,
    Job,
    Load,
    MakeReference,
    Perturb,
    PerturbElements,
    Result,
    Task,
    Tasks,
)
from samebits_daemon.model.configs import PRESETS
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.plan import Plan
from samebits_daemon.tensors.blob_store import BlobStore

AnyTask = TypeVar("AnyTask", bound=Task)

CANCELLED = "the sweep was cancelled"
# Preparation does not look for races, and small tasks run faster in parallel processes than with
# threads.
_PREPARING = {**PRESETS["strict"], "threads": 1}
_MOST_PREPARING = 8
# a runner's start-up, a slow task and the fastest task
_START_SECONDS, _SLOW_SECONDS, _LEAST_SECONDS = 3.0, 0.1, 0.01
SLOW_IMPORT_SECONDS = 2.0
_PERTURBED_RUNS = 6
_COPIES = 2  # of a large case that a runner may hold: its weights, and their gradients


class ProgressListener(Protocol):
    """Receives progress reports, and says when to stop."""

    def begin(self, phase: str, steps: int = 0) -> None: ...

    def advance(self, steps: int) -> None: ...

    def stopped(self) -> bool: ...


class TaskDispatcher:
    """Runs the tasks of one sweep or inquiry. Safe to share between threads."""

    def __init__(
        self, fleet: Fleet, tensors: BlobStore, plan: Plan, progress: ProgressListener
    ) -> None:
        self._fleet, self._tensors, self._plan, self._progress = fleet, tensors, plan, progress
        self._transfer = TensorTransfer(tensors)
        self._lost: dict[str, str] = {}  # the reason, by node
        self._excluded: dict[str, tuple[Device, str]] = {}  # the device and the reason, by id
        self._kept_alive: dict[tuple[str, int | None], tuple[Node, str]] = {}  # jobs
        self._ready: dict[str, ReadyRunners] = {}  # by device id
        self._closed = False
        self._largest_case = 0  # in bytes, of those seen so far
        self._load_seconds = 0.0  # that a runner takes to import the slowest suite
        self._held = ExitStack()
        # or pruning could remove tensors that we are about to send
        self._held.enter_context(tensors.in_use())

    def with_timeout(self, timeout_seconds: float) -> "TaskDispatcher":
        """Return a dispatcher with another task deadline and its own runners. Close it too."""
        request = replace(self._plan.request, timeout_seconds=timeout_seconds)
        plan = replace(self._plan, request=request)
        return TaskDispatcher(self._fleet, self._tensors, plan, self._progress)

    def exclude(self, device: Device, why: str) -> None:
        """From now on, give every task for this exact device the status `lost`."""
        self._excluded[device.id] = (device, why)

    def prepare(
        self, cpu: Device, tasks: Sequence[AnyTask], phase: str, *, fresh: bool = False
    ) -> Iterator[tuple[AnyTask, Result]]:
        """Run tasks that freeze inputs, make trial runs or make references, on a CPU.

        The runners are reused for the whole sweep, unless `fresh` is set. Results come in any
        order.
        """
        if not tasks:
            return
        self._progress.begin(phase, len(tasks))
        sizes = (case.size for case in Tasks(tasks).large_cases.values())
        self._largest_case = max([self._largest_case, *sizes])
        starts = sum(map(_effort, tasks)) / (_START_SECONDS + self._load_seconds)
        count = min(1 + int(starts), len(tasks), _MOST_PREPARING)
        count = min(count, self.cpu_runners(cpu, 1)) if count > 1 else 1
        if count > 1:  # sort by cost, so that round-robin spreads the few slow tasks evenly
            tasks = sorted(tasks, key=lambda task: -int(_effort(task) / _SLOW_SECONDS))
        shares = [
            self.batches(
                cpu, _PREPARING, tasks[number::count], kept_runner=None if fresh else number
            )
            for number in range(count)
        ]
        for batch in merged(shares):
            loads = (result.seconds for task, result in batch if isinstance(task, Load))
            self._load_seconds = max([self._load_seconds, *loads])
            yield from batch
            self._progress.advance(len(batch))

    def cpu_runners(self, cpu: Device, threads: int) -> int:
        """How many runners with this many threads the CPU's node can hold at once."""
        if cpu.node not in self._lost and cpu.id not in self._excluded:
            with suppress(NodeLostError):  # its first job will report the loss
                node = self._fleet.node(cpu)
                count = node.cpu_runners(threads)
                if count > 1 and self._largest_case:  # each may build the model as it imports it
                    fitting = node.room(None).free_memory // (_COPIES * self._largest_case)
                    count = max(1, min(count, fitting))
                return count
        return 1

    @contextmanager
    def expecting(self, device: Device, upcoming: Sequence[tuple[Flags, int]]) -> Iterator[None]:
        """Announce the flags and number of each runner that this device will run, in turn."""
        suites = self._plan.suites  # with several, a runner might import one that it does not need
        is_slow = len(suites) == 1 and suites[0].path and self._load_seconds >= SLOW_IMPORT_SECONDS
        applies = is_slow and device.vendor == "cpu" and len(upcoming) > 1
        if applies and (together := self.cpu_runners(device, 1)) > 1:
            self._ready[device.id] = ReadyRunners(self._fleet.node(device), upcoming, together)
        try:
            yield
        finally:
            if ready := self._ready.pop(device.id, None):
                ready.close()

    def close(self) -> None:
        self._closed = True
        with self._held:
            for node, job in list(self._kept_alive.values()):
                with suppress(NodeLostError):
                    node.finish(job)

    def batches(
        self,
        device: Device,
        flags: Flags,
        tasks: Sequence[AnyTask],
        on_read_back: Callable[[Flags], None] = lambda _: None,
        *,
        kept_runner: int | None = None,
        process: int | None = None,
    ) -> Iterator[list[tuple[AnyTask, Result]]]:
        """Run the tasks in a fresh process. Each gets exactly one result, which may be `lost`.

        With `kept_runner` they go to the device's runner of that number, which stays alive for
        more. When a result is yielded, the tensors that it names are already in the store.
        `process` is as in `Job`.
        """
        done = 0
        with closing(self.steps(device, flags, tasks, on_read_back, kept_runner, process)) as steps:
            for step in steps:
                if isinstance(step, Answers):
                    results = step.batch().results
                    yield list(zip(tasks[done : done + len(results)], results, strict=True))
                    done += len(results)
                else:
                    pause(step)

    def steps(
        self,
        device: Device,
        flags: Flags,
        tasks: Sequence[Task],
        on_read_back: Callable[[Flags], None] = lambda _: None,
        kept_runner: int | None = None,
        process: int | None = None,
    ) -> Generator[Answers | Pending, None, None]:
        """Like `batches`, for a routine: instead of waiting, it yields what to wait for."""
        excluded, why = self._excluded.get(device.id, (None, ""))
        if device == excluded:
            yield Answers.alike(Result(Status.LOST, why), len(tasks))
            return
        tasks = tasks if isinstance(tasks, Tasks) else Tasks(tasks)
        if refused := self._refusals(device, tasks):
            tasks = Tasks(task for at, task in enumerate(tasks) if at not in refused)
        with closing(
            self._answers(device, flags, tasks, on_read_back, kept_runner, process)
        ) as steps:
            yield from in_order(refused, steps) if refused else steps

    def _refusals(self, device: Device, tasks: Tasks) -> dict[int, Result]:
        if tasks.large_cases and device.node not in self._lost:
            try:
                limit_gib = self._plan.request.memory_limit_gib
                with self._transfer.paused(device.node):
                    return refusals(self._fleet.node(device), self._tensors, tasks, limit_gib)
            except NodeLostError as error:
                self._lost.setdefault(device.node, str(error))
        return {}

    def _answers(
        self,
        device: Device,
        flags: Flags,
        tasks: Tasks,
        on_read_back: Callable[[Flags], None],
        kept_runner: int | None,
        process: int | None,
    ) -> Generator[Answers | Pending, None, None]:
        left, read_back = len(tasks), False
        try:
            for step in self._run(device, flags, tasks, kept_runner, process) if tasks else ():
                if not isinstance(step, Answers):
                    yield step
                    continue
                if step.flags and not read_back:
                    read_back = True
                    on_read_back(step.flags)
                if step.results:
                    left -= len(step.results)
                    yield step
        except NodeLostError as error:
            self._lost.setdefault(device.node, str(error))
        if left:
            yield Answers.alike(Result(Status.LOST, self._lost.get(device.node, CANCELLED)), left)

    def _run(
        self,
        device: Device,
        flags: Flags,
        tasks: Tasks,
        kept_runner: int | None,
        process: int | None,
    ) -> Iterator[Answers | Pending]:
        if device.node in self._lost or self._progress.stopped():
            return
        node = self._fleet.node(device)
        of_suites = [digest for suite in self._plan.suites for digest in suite.tensors]
        inputs = list(dict.fromkeys([*of_suites, *tasks.inputs])) if of_suites else tasks.inputs
        self._transfer.deliver(device.node, node, inputs)
        request = self._plan.request
        keep_alive, key = kept_runner is not None, (device.id, kept_runner)
        earlier = self._kept_alive[key][1] if key in self._kept_alive else ""
        wanted = Job(
            device,
            dict(flags),
            self._plan.suites,
            tasks,
            request.timeout_seconds,
            keep_alive=keep_alive,
            continues=earlier,
            memory_limit_gib=request.memory_limit_gib,
            process=0 if keep_alive else process,
            processes=request.processes,
        )
        ready = None if keep_alive else self._ready.get(device.id)
        if runner := ready and ready.take(wanted, self._progress.stopped):
            wanted = structs.replace(wanted, continues=runner.job)
        job = node.start(wanted, request.gpu_wait_seconds)
        if keep_alive:
            self._kept_alive[key] = (node, job)
        try:
            if runner:
                yield Answers((), (), dict(runner.read_back))
            yield from self._receive(node, job)
            if isinstance(node, RemoteNode) and not keep_alive:
                yield node.finishing(job)  # a card's runner takes a while to end
        finally:
            if not keep_alive or self._closed:  # `close` may have run before the job was registered
                with suppress(NodeLostError):
                    node.finish(job)

    def _receive(self, node: Node, job: str) -> Iterator[Answers | Pending]:
        while not self._closed and not self._progress.stopped():
            step = node.receive(job) if isinstance(node, RemoteNode) else Answers.of(node.poll(job))
            if isinstance(step, Answers):
                self._transfer.collect(node, job, _tensors(step.results))
            yield step
            if isinstance(step, Answers) and step.done:
                return


def _effort(task: Task) -> float:
    """Estimate the task's time in seconds."""
    perturbs = isinstance(task, Perturb | PerturbElements)
    runs = _PERTURBED_RUNS if perturbs else isinstance(task, MakeReference)
    case = getattr(task, "case", None)
    return max(runs * case.trial_seconds if case else 0.0, _LEAST_SECONDS)


def _tensors(results: Sequence[Result]) -> list[str]:
    # A runner does not list inputs that its node has, though the store may have lost them since.
    cases = [case for each in results if type(each.answer) is Frozen for case in each.answer.cases]
    inputs = [digest for case in cases for digest in case.files]
    return [digest for each in results for digest in each.tensors] + inputs
