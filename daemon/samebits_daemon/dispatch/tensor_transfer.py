"""Moves tensors between the store and the nodes, each only once."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial

from samebits_daemon.dispatch.fleet import Node, NodeLostError
from samebits_daemon.dispatch.node.agent import MESSAGE_BYTES
from samebits_daemon.tensors.blob_store import LARGE_BYTES, BlobStore, DamagedTensorError

_FILES_AT_ONCE = 4
_TRUSTED_SECONDS = 2.0


class TensorTransfer:
    """Copies one sweep's inputs to the nodes, and its results back.

    Safe to share between threads.
    """

    def __init__(self, tensors: BlobStore) -> None:
        self._tensors = tensors
        self._delivering: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._delivered: dict[str, tuple[Sequence[str], float]] = {}  # each node's last, and when
        self._stored: set[str] = set()
        self._is_whole = cache(tensors.is_whole)
        self._collecting: set[str] = set()
        self._collected = threading.Condition()

    def paused(self, name: str) -> AbstractContextManager[object]:
        """Within it, nothing is half delivered to this node."""
        return self._delivering[name]

    def deliver(self, name: str, node: Node, digests: Sequence[str]) -> None:
        """Send what the node lacks: large files one by one, and small ones together."""
        message: list[bytes] = []
        size, large = 0, []
        with self._delivering[name]:
            # The cards of a node begin at about the same time, and need the same inputs.
            last, at = self._delivered.get(name, ((), 0.0))
            if digests is last and time.monotonic() - at < _TRUSTED_SECONDS:
                return
            for digest in node.missing(digests):
                if self._tensors.size(digest) >= LARGE_BYTES:
                    large.append(digest)
                    continue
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
            if large:
                with ThreadPoolExecutor(_FILES_AT_ONCE, "samebits-delivery") as pool:
                    list(pool.map(partial(self._deliver_file, node), large))
            self._delivered[name] = digests, time.monotonic()

    def _deliver_file(self, node: Node, digest: str) -> None:
        if self._is_whole(digest) or self._tensors.is_whole(digest):  # it may be frozen again
            node.put_file(digest, self._tensors.path(digest), self._tensors.size(digest))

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
            if not (blobs := node.get(job, digests)):
                self._fetch_in_pieces(node, job, digests[0])
            for digest, blob in zip(digests, blobs, strict=False):
                if self._tensors.put(blob) != digest:
                    raise NodeLostError(f"tensor {digest} was damaged on its way from the node")
            digests = digests[len(blobs) or 1 :]

    def _fetch_in_pieces(self, node: Node, job: str, digest: str) -> None:
        offset = 0
        while digest not in self._tensors:
            piece, size = node.get_piece(job, digest, offset)
            try:
                self._tensors.put_piece(digest, offset, piece, size)
            except DamagedTensorError as error:
                raise NodeLostError(f"{error} from the node") from None
            offset += len(piece)
