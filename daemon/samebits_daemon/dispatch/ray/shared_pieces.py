"""Puts pieces of large tensor files into Ray's object store, once however many nodes need them."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

# Nodes ask for a piece at about the same time. One that comes later has it read again.
KEPT_SECONDS = 60.0
_THREADS = 4


class Piece(NamedTuple):
    path: str
    offset: int
    length: int


class SharedPieces:
    """`put` is `ray.put`. Ray frees an object when the last reference to it goes."""

    def __init__(self, put: Callable[[bytes], Any]) -> None:
        self._put = put
        self._pool = ThreadPoolExecutor(_THREADS, "samebits-pieces")
        self._pieces: dict[Piece, tuple[Future[Any], float]] = {}  # with when it was last wanted
        self._lock = threading.Lock()

    def reference(self, piece: Piece) -> Future[Any]:
        with self._lock:
            future = self._pieces[piece][0] if piece in self._pieces else None
            if future is None or (future.done() and future.exception()):
                future = self._pool.submit(self._share, piece)
            self._pieces[piece] = future, time.monotonic()
        return future

    def expire(self, seconds: float = KEPT_SECONDS) -> None:
        """Drop the pieces that no node has wanted for this long."""
        with self._lock:
            oldest = time.monotonic() - seconds
            self._pieces = {k: kept for k, kept in self._pieces.items() if kept[1] > oldest}

    def _share(self, piece: Piece) -> Any:
        with open(piece.path, "rb") as file:  # noqa: PTH123
            file.seek(piece.offset)
            data = file.read(piece.length)
        try:
            return self._put(data)
        except Exception:  # the object store is full, and so is the disk that it spills to
            self.expire(0)
            return self._put(data)
