"""Writes one process's chunks to its `.ops` file, as soon as their digests reach the host."""

import os
import time
from collections import deque
from pathlib import Path

from samebits_daemon.model.recordings import OPS_SUFFIX, frame
from samebits_daemon.tracer.rows import SentChunk

_MOST_WAITING = 256  # chunks. A device's queue of kernels is full long before that.


class OpsFile:
    def __init__(self, folder: str) -> None:
        # Files sort by the time at which their processes began to record.
        self.path = Path(folder, f"{time.time_ns():020}-{os.getpid()}{OPS_SUFFIX}")
        self._waiting: deque[SentChunk] = deque()

    def add(self, chunk: SentChunk, *, wait: bool = False) -> None:
        waiting = self._waiting
        waiting.append(chunk)
        while waiting and (wait or len(waiting) > _MOST_WAITING or waiting[0].transfer.is_ready()):
            with self.path.open("ab") as file:  # not kept open: a job may close all its files
                file.write(frame(waiting.popleft().packed()))
