"""Moves tensors between the store and the nodes, each only once."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence

from samebits_daemon.dispatch.fleet import Node, NodeLostError
from samebits_daemon.dispatch.node.agent import MESSAGE_BYTES
from samebits_daemon.tensors.blob_store import BlobStore, DamagedTensorError


class TensorTransfer:
    """Copies one sweep's inputs to the nodes, and its results back.

    Safe to share between threads.
    """

    def __init__(self, tensors: BlobStore) -> None:
        self._tensors = tensors
        self._delivering: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._stored: set[str] = set()
        self._collecting: set[str] = set()
        self._collected = threading.Condition()

    def deliver(self, name: str, node: Node, digests: Sequence[str]) -> None:
        """Send what the node lacks, in messages of at most MESSAGE_BYTES or a single tensor."""
        message: list[bytes] = []
        size = 0
        with self._delivering[name]:
            for digest in node.missing(digests):
                try:
                    blob = self._tensors.get(digest)
                except DamagedTensorError:
                    continue  # the runner reports it as missing, for the case that needs it
                if message and size + len(blob) > MESSAGE_BYTES:
                    node.put(message)
                    message, size = [], 0
                message.append(blob)
                size += len(blob)
            if message:
                node.put(message)

    def collect(self, node: Node, job: str, digests: Iterable[str]) -> None:
        """Fetch what the store lacks. If many devices agree, only one sends the tensor."""
        wanted = set(digests)
        while wanted := wanted - self._stored:
            with self._collected:
                if not (ours := wanted - self._stored - self._collecting):
                    if wanted & self._collecting:
                        self._collected.wait()
                    continue
                self._collecting |= ours
            try:
                self._fetch(node, job, [digest for digest in ours if digest not in self._tensors])
                self._stored |= ours
            finally:
                with self._collected:
                    self._collecting -= ours
                    self._collected.notify_all()

    def _fetch(self, node: Node, job: str, digests: Sequence[str]) -> None:
        while digests:
            blobs = node.get(job, digests)
            for digest, blob in zip(digests, blobs, strict=False):
                if self._tensors.put(blob) != digest:
                    raise NodeLostError(f"tensor {digest} was damaged on its way from the node")
            digests = digests[len(blobs) :]
