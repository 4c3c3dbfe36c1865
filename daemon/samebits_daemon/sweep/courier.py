"""Takes tasks to a device and brings their results back, moving each tensor only once."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol, TypeVar

from samebits.records import Device, Status
from samebits_daemon.dispatch.fleet import Fleet, Node, NodeLostError
from samebits_daemon.messages import Batch, Frozen, Job, Result, Task, inputs_of
from samebits_daemon.model.configs import PRESETS
from samebits_daemon.model.flags import Flags
from samebits_daemon.model.plan import Plan
from samebits_daemon.tensors.shelf import DamagedTensorError, Shelf

AnyTask = TypeVar("AnyTask", bound=Task)

CANCELLED = "the sweep was cancelled"
_PARCEL_BYTES = 32 << 20
# A runner's errors that say nothing of its workload, and so must never lead to a verdict on it.
_NOT_ITS_FAULT = re.compile(
    r"DamagedTensorError: stored tensor|No space left on device|Disk quota exceeded"
)


class Pace(Protocol):
    """Who is told how far the work has come, and says when to give it up."""

    def begin(self, phase: str, steps: int = 0) -> None: ...

    def advance(self, steps: int) -> None: ...

    def stopped(self) -> bool: ...


class Courier:
    """Safe to share between threads."""

    def __init__(self, fleet: Fleet, tensors: Shelf, plan: Plan, progress: Pace) -> None:
        self._fleet, self._tensors, self._plan, self._progress = fleet, tensors, plan, progress
        self._delivering: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._collecting: set[str] = set()
        self._collected = threading.Condition()
        self._lost: dict[str, str] = {}  # why, by node
        self._excluded: dict[str, tuple[Device, str]] = {}  # with why, by id
        self._lingering: dict[str, tuple[Node, str]] = {}  # jobs, by device
        self._held = ExitStack()
        self._held.enter_context(tensors.in_use())  # or pruning could remove what it is to carry

    def twin(self, timeout_seconds: float) -> "Courier":
        """Another with its own deadline for each task, and its own runners. Close it too."""
        request = replace(self._plan.request, timeout_seconds=timeout_seconds)
        plan = replace(self._plan, request=request)
        return Courier(self._fleet, self._tensors, plan, self._progress)

    def exclude(self, device: Device, why: str) -> None:
        """All tasks for the device, as it is described here, are lost."""
        self._excluded[device.id] = (device, why)

    def prepare(
        self, cpu: Device, tasks: Sequence[AnyTask], phase: str
    ) -> Iterator[tuple[AnyTask, Result]]:
        """Freeze, survey or make references: under `strict`, in one runner for the whole sweep."""
        if tasks:
            self._progress.begin(phase, len(tasks))
        for batch in self.batches(cpu, PRESETS["strict"], tasks, lingers=True):
            yield from batch
            self._progress.advance(len(batch))

    def close(self) -> None:
        with self._held:
            for node, job in self._lingering.values():
                with suppress(NodeLostError):
                    node.finish(job)

    def batches(
        self,
        device: Device,
        flags: Flags,
        tasks: Sequence[AnyTask],
        on_read_back: Callable[[Flags], None] = lambda _: None,
        *,
        lingers: bool = False,
    ) -> Iterator[list[tuple[AnyTask, Result]]]:
        """Run the tasks in a fresh process. Each gets exactly one result, if only `lost`.

        By the time a result is given out, the tensors that it names are in the store.
        """
        excluded, why = self._excluded.get(device.id, (None, ""))
        if device == excluded:
            yield [(task, Result(Status.LOST, why)) for task in tasks]
            return
        done, read_back = 0, False
        try:
            for batch in self._run(device, flags, tasks, lingers) if tasks else ():
                if batch.flags and not read_back:
                    read_back = True
                    on_read_back(batch.flags)
                if batch.results:
                    ours = tasks[done : done + len(batch.results)]
                    done += len(ours)
                    yield list(zip(ours, map(_blameless, batch.results), strict=True))
        except NodeLostError as error:
            self._lost.setdefault(device.node, str(error))
        if tasks[done:]:
            lost = Result(Status.LOST, self._lost.get(device.node, CANCELLED))
            yield [(task, lost) for task in tasks[done:]]

    def _run(
        self, device: Device, flags: Flags, tasks: Sequence[Task], lingers: bool
    ) -> Iterator[Batch]:
        if device.node in self._lost or self._progress.stopped():
            return
        node = self._fleet.node(device)
        with self._delivering[device.node]:
            self._deliver(node, list(dict.fromkeys(d for task in tasks for d in inputs_of(task))))
        request = self._plan.request
        earlier = self._lingering[device.id][1] if lingers and device.id in self._lingering else ""
        job = node.start(
            Job(
                device,
                dict(flags),
                self._plan.suites,
                tuple(tasks),
                request.timeout_seconds,
                lingers=lingers,
                continues=earlier,
                memory_limit_gib=request.memory_limit_gib,
            ),
            request.gpu_wait_seconds,
        )
        if lingers:
            self._lingering[device.id] = (node, job)
        try:
            while not self._progress.stopped():
                batch = node.poll(job)
                self._collect(node, job, [d for result in batch.results for d in _tensors(result)])
                yield batch
                if batch.done:
                    return
        finally:
            if not lingers:
                with suppress(NodeLostError):
                    node.finish(job)

    def _deliver(self, node: Node, digests: Sequence[str]) -> None:
        parcel: list[bytes] = []
        size = 0
        for digest in node.missing(digests):
            # The runner will report a tensor that is not there, against the case that needs it.
            with suppress(DamagedTensorError):
                parcel.append(self._tensors.get(digest))
                size += len(parcel[-1])
            if size >= _PARCEL_BYTES:
                node.put(parcel)
                parcel, size = [], 0
        if parcel:
            node.put(parcel)

    def _collect(self, node: Node, job: str, digests: Sequence[str]) -> None:
        """Fetch what the store lacks. Of many devices that agree, one sends the tensor."""
        while True:
            with self._collected:
                digests = [d for d in dict.fromkeys(digests) if d not in self._tensors]
                if not digests:
                    return
                if not (ours := [digest for digest in digests if digest not in self._collecting]):
                    self._collected.wait()
                    continue
                self._collecting.update(ours)
            try:
                self._fetch(node, job, ours)
            finally:
                with self._collected:
                    self._collecting.difference_update(ours)
                    self._collected.notify_all()

    def _fetch(self, node: Node, job: str, digests: Sequence[str]) -> None:
        while digests:
            blobs = node.get(job, digests)
            for digest, blob in zip(digests, blobs, strict=False):
                if self._tensors.put(blob) != digest:
                    raise NodeLostError(f"tensor {digest} was damaged on its way from the node")
            digests = digests[len(blobs) :]


def _blameless(result: Result) -> Result:
    if result.status is Status.ERROR and _NOT_ITS_FAULT.search(result.reason):
        return Result(Status.LOST, result.reason, result.seconds)
    return result


def _tensors(result: Result) -> Iterator[str]:
    yield from result.tensors
    # A runner does not list inputs that its node has, though the store may have lost them since.
    for case in result.answer.cases if isinstance(result.answer, Frozen) else ():
        yield from filter(None, (case.inputs, case.upstream))
