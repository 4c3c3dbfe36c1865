"""What a sweep needs of its machines, whether they are this one or a Ray cluster."""

from collections.abc import Sequence
from typing import Protocol

from samebits.records import Device
from samebits.records import Inventory as Inventory
from samebits.records import Unreached as Unreached
from samebits_daemon.messages import Batch, Job


class NodeLostError(Exception):
    """The node agent died, failed or did not answer in time. Nothing is retried."""


class Node(Protocol):
    """A node agent. Any thread may call it, and every call may raise NodeLostError."""

    def cpu_runners(self, threads: int) -> int:
        """How many its cores and its memory can hold at once, with so many threads each."""

    def missing(self, digests: Sequence[str]) -> list[str]:
        """Those of the digests that its runners cannot read yet."""

    def put(self, blobs: Sequence[bytes]) -> None:
        """Make frozen tensors readable by its runners."""

    def start(self, job: Job, gpu_wait_seconds: float | None = None) -> str:
        """Begin a job, and return its id at once.

        It waits so long for a card that another Ray job holds; by default, as its fleet says.
        """

    def poll(self, job: str) -> Batch:
        """Wait a moment, or until the job is done, and take its new results."""

    def get(self, job: str, digests: Sequence[str]) -> list[bytes]:
        """Tensors that the job wrote: at least the first, and as many more as fit one message."""

    def finish(self, job: str) -> None:
        """End the job's runner if it still runs, and delete what the job wrote."""


class Fleet(Protocol):
    def discover(self) -> Inventory:
        """Probe every node now. Raises UnavailableError if the cluster cannot be reached."""

    def node(self, device: Device) -> Node:
        """The agent for a device that `discover` returned."""

    def close(self) -> None:
        """End every process that this fleet started, and remove its temporary files."""
