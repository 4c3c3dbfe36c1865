"""The interface between a sweep and its machines: this machine, or a Ray cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from samebits.records import Device
from samebits.records import Inventory as Inventory
from samebits.records import Unreached as Unreached
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.routines import Pending
from samebits_daemon.messages import Batch, Job


class NodeLostError(Exception):
    """The node agent died, failed or did not answer in time. Nothing is retried."""


class Room(NamedTuple):
    """What a node has for large cases, in bytes."""

    largest_case: int  # its memory, or the limit that the user set for a runner
    free_memory: int
    free_disk: int  # where it keeps inputs


class Node(Protocol):
    """A node agent. Any thread may call it, and every call may raise NodeLostError."""

    def cpu_runners(self, threads: int) -> int:
        """How many CPU runners with this many threads fit in the node's cores and memory."""

    def room(self, memory_limit_gib: float | None) -> Room: ...

    def missing(self, digests: Sequence[str]) -> list[str]:
        """Return the digests that the node does not have yet."""

    def put(self, blobs: Sequence[bytes]) -> None:
        """Send frozen tensors to the node, in one message."""

    def put_file(self, digest: str, path: str, size: int) -> None:
        """Send one large file of this machine to the node. Other nodes share the transfer."""

    def start(self, job: Job, gpu_wait_seconds: float | None = None) -> str:
        """Start a job, and return its id at once.

        The job waits up to `gpu_wait_seconds` for a card that another Ray job holds. None means the
        fleet's default.
        """

    def poll(self, job: str) -> Batch:
        """Wait a moment, or until the job is done, and take its new results."""

    def get(self, job: str, digests: Sequence[str]) -> list[bytes]:
        """Fetch tensors that the job wrote, from the first on, while they fit in one message."""

    def get_piece(self, job: str, digest: str, offset: int) -> tuple[bytes, int]:
        """Fetch part of a tensor that is too large for one message, and its whole size."""

    def finish(self, job: str) -> None:
        """End the job's runner if it still runs, and delete what the job wrote."""


class RemoteNode(ABC):
    """What a `Node` on another machine adds, so that no thread has to wait for it."""

    @abstractmethod
    def receive(self, job: str) -> Answers | Pending:
        """Take the job's new results. If none have come, return what to wait for instead."""

    @abstractmethod
    def finishing(self, job: str) -> Pending:
        """Begin to `finish` the job, and return what to wait for before calling that."""


class Fleet(Protocol):
    def discover(self) -> Inventory:
        """Probe every node now. Raises UnavailableError if the cluster cannot be reached."""

    def node(self, device: Device) -> Node:
        """The agent for a device that `discover` returned."""

    def close(self) -> None:
        """End every process that this fleet started, and remove its temporary files."""
