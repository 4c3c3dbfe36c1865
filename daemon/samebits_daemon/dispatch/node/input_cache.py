"""The frozen inputs that a node keeps from sweep to sweep. Any of them can be sent again."""

import math
import os
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from samebits_daemon.tensors.blob_store import BlobStore, DamagedTensorError

MOST_BYTES = 64 << 30
MOST_OF_DISK = 0.1  # a temporary folder may be small, or be memory
RECENT_SECONDS = 600.0


class InputCache:
    def __init__(self, folder: Path) -> None:
        self.blob_store = BlobStore(folder)
        self._wanted_at: dict[str, float] = {}
        # when it was verified, and the file's inode, size and ctime then
        self._verified: dict[str, tuple[float, tuple[int, ...]]] = {}
        self._lock = threading.Lock()

    def missing(self, digests: Sequence[str]) -> list[str]:
        """Return the digests that are absent or damaged, so that they are sent again."""
        with self._lock:
            self._wanted_at |= dict.fromkeys(digests, time.monotonic())
        return [digest for digest in digests if not self._is_intact(digest)]

    def prune(self) -> None:
        """Remove the least recently used inputs, except those that a job may be about to use.

        Call it while no job is open.
        """
        with self._lock, suppress(OSError):
            sizes = self.blob_store.sizes()
            room = min(MOST_BYTES, MOST_OF_DISK * shutil.disk_usage(self.blob_store.folder).total)
            excess = sum(sizes.values()) - room
            recent = time.monotonic() - RECENT_SECONDS
            # A file that is still being written has a suffix.
            wanted_at = {name: self._wanted_at.get(Path(name).stem, -math.inf) for name in sizes}
            for name in sorted(sizes, key=lambda name: (not _damaged(name), wanted_at[name])):
                if _damaged(name) or (excess > 0 and wanted_at[name] <= recent):
                    self.blob_store.remove([name])
                    excess -= sizes.pop(name)
            self._wanted_at = {
                name: at for name, at in self._wanted_at.items() if name in sizes or at > recent
            }
            self._verified = {name: self._verified[name] for name in sizes.keys() & self._verified}

    def _is_intact(self, digest: str) -> bool:
        """Whether the file is intact. It is read only if it changed or was not read lately."""
        now = time.monotonic()
        try:
            stat = os.stat(self.blob_store.path(digest))  # noqa: PTH116
            state = stat.st_ino, stat.st_size, stat.st_ctime_ns
            verified_at, known = self._verified.get(digest, (now, ()))
            if state != known or now - verified_at > RECENT_SECONDS:
                self.blob_store.verify(digest)  # renames a damaged file
                with self._lock:
                    self._verified[digest] = now, state
        except (FileNotFoundError, DamagedTensorError):
            return False
        return True


def _damaged(name: str) -> bool:
    return name.endswith(".damaged")
