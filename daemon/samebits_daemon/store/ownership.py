"""Who is running a sweep: whoever holds its file lock, which the kernel frees on any death."""

import fcntl
import threading
from pathlib import Path
from typing import IO

import xxhash


class Ownership:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, IO[str]] = {}
        self._guard = threading.Lock()

    def _path(self, sweep_id: str) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(sweep_id.encode())

    def take(self, sweep_id: str) -> bool:
        """False if the sweep has an owner, even this one."""
        self._folder.mkdir(exist_ok=True)
        with self._guard:
            if sweep_id in self._held:
                return False
            file = self._path(sweep_id).open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                file.close()
                if isinstance(error, BlockingIOError):
                    return False
                raise
            self._held[sweep_id] = file
            return True

    def retire(self, sweep_id: str) -> None:
        """Let go of a sweep that will never run again.

        Only then may its file be removed: two processes could lock two files of one name.
        """
        with self._guard:
            if file := self._held.pop(sweep_id, None):
                with file:
                    self._path(sweep_id).unlink(missing_ok=True)

    def abandon_all(self) -> None:
        with self._guard:
            while self._held:
                self._held.popitem()[1].close()
