"""The node agent: runs jobs on one node, and holds their tensors, with Ray or without."""

import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from samebits.records import Device, Inventory
from samebits_daemon.dispatch.device_ids import hardware_id
from samebits_daemon.dispatch.device_masks import mask_entry
from samebits_daemon.dispatch.fleet import NodeLostError, Room
from samebits_daemon.dispatch.memory.node_memory import NodeMemory
from samebits_daemon.dispatch.memory.watchdog import MemoryWatchdog
from samebits_daemon.dispatch.node.cores import usable_cores
from samebits_daemon.dispatch.node.device_locks import DeviceLocks
from samebits_daemon.dispatch.node.input_cache import InputCache
from samebits_daemon.dispatch.node.job import START_SECONDS, NodeResources, RunningJob
from samebits_daemon.dispatch.node.probing import Prober
from samebits_daemon.dispatch.process.interpreters import Interpreters
from samebits_daemon.dispatch.process.runner_starter import RunnerStarter
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.messages import Batch, Frozen, Job, Probe, Result
from samebits_daemon.tensors.blob_store import BlobStore, Bytes, DamagedTensorError

POLL_SECONDS = 0.2
MESSAGE_BYTES = 32 << 20
_BYTES_PER_RUNNER = 4 << 30


def node_name(environment: Mapping[str, str]) -> str:
    return environment.get("NODE_NAME", "").strip() or socket.gethostname()


class Agent:
    """Implements `Node`. It owns `scratch`, and keeps inputs there unless `inputs` is given.

    A `starter` that is given outlives the agent, so later sweeps need not import torch again.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        scratch: Scratch,
        inputs: BlobStore | None = None,
        interpreters: Interpreters | None = None,
        memory: NodeMemory | None = None,
        starter: RunnerStarter | None = None,
    ) -> None:
        self.name = node_name(environment)
        self._input_cache = InputCache(scratch.folder / "inputs")
        self._memory = memory or NodeMemory()
        self._cards = 0
        self._own_starter = RunnerStarter()
        self._resources = NodeResources(
            environment=dict(environment),
            inputs=inputs or self._input_cache.blob_store,
            scratch=scratch,
            interpreters=interpreters or {},
            device_locks=DeviceLocks(),
            memory=MemoryWatchdog(self._memory),
            starter=starter or self._own_starter,
        )
        self._jobs: dict[str, RunningJob] = {}
        self._lock = threading.Lock()
        self._closed = False

    def probe(self, name: str) -> Inventory:
        """Find this node's devices. `name` is the fleet's name for the node."""
        if not self._jobs:  # each sweep begins here
            self._input_cache.prune()
        with self._lock:
            if not self._jobs:
                self._own_starter.close()  # torch may have been upgraded

        def ask(interpreter: str, mask: Mapping[str, str]) -> Result:
            def run(resources: NodeResources, outputs: BlobStore) -> RunningJob:
                resources = replace(resources, environment={**resources.environment, **mask})
                tasks = [Probe(name)]
                return RunningJob(
                    resources,
                    outputs,
                    tasks,
                    timeout_seconds=START_SECONDS,
                    interpreter=interpreter,
                    process=0,
                )

            job = self._begin(run)
            try:
                return self._job(job).take(None).results[0]
            finally:
                self.finish(job)

        try:
            usable_cores(self._resources.environment)
        except ValueError as error:
            raise NodeLostError(str(error)) from None
        found = Prober(
            name, self._resources.environment, self._resources.interpreters, ask
        ).inventory()
        self._cards = len({hardware_id(each) for each in found.devices if each.vendor != "cpu"})
        return found

    def cpu_runners(self, threads: int) -> int:
        cores = (
            usable_cores(self._resources.environment) - self._cards
        )  # each card's runner needs one
        return max(1, min(cores // threads, self._memory.left() // _BYTES_PER_RUNNER))

    def room(self, memory_limit_gib: float | None) -> Room:
        with self._disk():
            disk = shutil.disk_usage(self._resources.scratch.folder).free
        return Room(
            self._resources.memory.largest_case(memory_limit_gib), self._memory.left(), disk
        )

    def machine(self) -> str:
        """Return an id that all nodes and containers of one machine share."""
        with suppress(OSError):
            return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return socket.gethostname()

    def mask_entry(self, card: Device) -> str:
        return mask_entry(card, self._resources.environment)

    def missing(self, digests: Sequence[str]) -> list[str]:
        with self._disk():
            if self._resources.inputs is self._input_cache.blob_store:
                return self._input_cache.missing(digests)
            return [digest for digest in digests if digest not in self._resources.inputs]

    def put(self, blobs: Sequence[bytes]) -> None:
        with self._disk():
            for blob in blobs:
                self._resources.inputs.put(blob)

    def put_file(self, digest: str, path: str, size: int) -> None:
        with self._disk(), Path(path).open("rb") as file:
            for offset in range(0, size, MESSAGE_BYTES):
                self.put_piece(digest, offset, size, file.read(MESSAGE_BYTES))

    def put_piece(self, digest: str, offset: int, size: int, piece: Bytes) -> None:
        with self._disk():
            self._resources.inputs.put_piece(digest, offset, piece, size)

    def start(self, job: Job, gpu_wait_seconds: float | None = None) -> str:
        if job.continues:
            self._job(job.continues).extend(job.tasks)
            return job.continues
        return self._begin(
            partial(
                RunningJob,
                tasks=job.tasks,
                timeout_seconds=job.timeout_seconds,
                device=job.device,
                wanted=job.flags,
                suites=job.suites,
                keep_alive=job.keep_alive,
                interpreter=job.device.interpreter,
                memory_limit_gib=job.memory_limit_gib,
                process=job.process,
                processes=job.processes,
                observes_later=job.observes_later,
            )
        )

    def poll(self, job: str, seconds: float = POLL_SECONDS, idle_seconds: float = 0.0) -> Batch:
        """Return the new results after `seconds`. If there are none, wait up to `idle_seconds`."""
        running, until = self._job(job), time.monotonic() + idle_seconds
        batch = running.take(seconds)
        while not (batch.results or batch.flags or batch.done) and time.monotonic() < until:
            batch = running.take(seconds)
        store = self._resources.inputs
        is_local = store is not self._input_cache.blob_store
        for result in batch.results:
            # Results move into a local store. Large inputs stay here, and need not be sent back.
            cases = result.answer.cases if type(result.answer) is Frozen else ()
            large = (digest for case in cases if case.large for digest in case.files)
            for digest in result.tensors if is_local else large:
                store.take_from(running.outputs, digest)
        return batch

    def get(self, job: str, digests: Sequence[str]) -> list[bytes]:
        blobs: list[bytes] = []
        size = 0
        with self._disk():
            for digest in digests:
                store = self._holding(job, digest)
                if (size := size + store.size(digest)) > MESSAGE_BYTES:
                    break
                blobs.append(store.get(digest))
        return blobs

    def get_piece(self, job: str, digest: str, offset: int) -> tuple[bytes, int]:
        with self._disk():
            store = self._holding(job, digest)
            return store.get_piece(digest, offset, MESSAGE_BYTES), store.size(digest)

    def _holding(self, job: str, digest: str) -> BlobStore:
        outputs = self._job(job).outputs
        return outputs if digest in outputs else self._resources.inputs

    def finish(self, job: str) -> None:
        if (running := self._jobs.get(job)) is not None:
            running.cancel()
            running.join()
            shutil.rmtree(running.outputs.folder, ignore_errors=True)
            with self._lock:
                self._jobs.pop(job, None)

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            jobs, self._jobs = self._jobs.values(), {}
        for running in jobs:
            running.cancel()
        for running in jobs:
            running.join()
        self._own_starter.close()
        self._resources.scratch.close()

    def _begin(self, run: Callable[[NodeResources, BlobStore], RunningJob]) -> str:
        job = uuid.uuid4().hex
        with self._lock:
            self._require_open()
            self._jobs[job] = run(self._resources, BlobStore(self._resources.scratch.folder / job))
        return job

    def _job(self, job: str) -> RunningJob:
        self._require_open()
        if (running := self._jobs.get(job)) is None:
            raise NodeLostError(f"node {self.name} has no job {job}")
        return running

    def _require_open(self) -> None:
        if self._closed:
            raise NodeLostError(f"the agent of node {self.name} was closed")

    @contextmanager
    def _disk(self) -> Iterator[None]:
        self._require_open()
        try:
            yield
        except (OSError, DamagedTensorError) as error:
            raise NodeLostError(f"node {self.name} cannot keep its tensors: {error}") from error
