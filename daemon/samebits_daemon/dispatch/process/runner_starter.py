"""Starts runners, by forking where that gives the same runner as a new Python would.

A forked runner has its server's hash seed and memory layout. So each of an observation's processes
has a server of its own, and a server is shared only by runners that would start alike: the same
Python, and the same values for every variable that an import may read.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from samebits_daemon.dispatch.device_masks import MASK_VARIABLES
from samebits_daemon.dispatch.process.children import Child, Start, spawn
from samebits_daemon.dispatch.process.fork_server import ForkServer

MOST_SERVERS = 4  # for one observation; each holds memory, so further processes start plainly
CHECK_SECONDS = 5.0
# No import of a server reads these, so a runner sets them after the fork. They are prefixes.
READ_AFTER_IMPORT = (
    "CUBLAS_WORKSPACE_CONFIG",
    "TORCHINDUCTOR_COMPILE_THREADS",
    "TORCHINDUCTOR_DETERMINISTIC",
    "PYTEST_CURRENT_TEST",
    "SAMEBITS_",
)
_CARD_FILES = ("nvidia*", "kfd", "dri/*", "dxg")

_Requests = SimpleQueue[tuple[Callable[[], ForkServer], Future[ForkServer]] | None]


@dataclass(frozen=True)
class Launch:
    """How to start one runner."""

    command: tuple[str, ...]
    environment: Mapping[str, str]
    modules: tuple[str, ...] = ()  # for the server to import, besides torch
    at_import: Mapping[str, str] = field(default_factory=dict)  # variables that differ there


class RunnerStarter:
    """Keeps fork servers until they have been idle for a while. Any thread may use it."""

    def __init__(self, idle_seconds: float = 60.0) -> None:
        self.idle_seconds = idle_seconds
        self._servers: dict[object, ForkServer] = {}
        self._lock = threading.Lock()
        # A server dies with the thread that started it, so one thread starts them and stays.
        self._wanted: _Requests = SimpleQueue()
        self._thread: threading.Thread | None = None
        has_cards = any(any(Path("/dev").glob(pattern)) for pattern in _CARD_FILES)
        self._late = READ_AFTER_IMPORT + (() if has_cards else MASK_VARIABLES)

    def warm_up(self, launch: Launch, numbers: Iterable[int]) -> list[ForkServer]:
        """Start the servers for the processes with these numbers, without waiting for them."""
        early = {
            name: value
            for name, value in {**launch.environment, **launch.at_import}.items()
            if not name.startswith(self._late)
        }
        # Python resolves relative entries as it starts.
        paths = tuple(map(os.path.abspath, _python_path(early)))
        alike = (launch.command, frozenset(early.items()), paths, launch.modules)
        make = partial(ForkServer, launch.command, early, launch.modules)
        return [self._server((alike, number), make) for number in numbers if number < MOST_SERVERS]

    def ready(
        self,
        launch: Launch,
        process: int | None,
        processes: int,
        cancelled: threading.Event,
        seconds: float,
        *,
        alone: bool,
    ) -> Start:
        """Wait up to `seconds` for the server of that process, and return what starts its runner.

        `process` and `processes` are as in `Job`. With `alone`, wait for the other processes'
        servers too: a busy core can hide a race.
        """
        plainly = partial(spawn, launch.command, launch.environment)
        if process is None or process >= MOST_SERVERS:
            return plainly
        servers = self.warm_up(launch, [process, *range(min(processes, MOST_SERVERS))])
        deadline = time.monotonic() + seconds
        waited = [x.wait_until_ready(cancelled, deadline) for x in servers[: None if alone else 1]]
        if not waited[0]:
            return plainly
        late = {
            name: value
            for name, value in launch.environment.items()
            if name.startswith(self._late) or name in launch.at_import
        }

        def start(connection: int, output: int) -> Child:
            with suppress(ChildProcessError):
                return servers[0].fork(late, connection, output)
            return plainly(connection, output)

        return start

    def close(self) -> None:
        """End all servers, and their runners. It can be used again afterwards."""
        with self._lock:
            thread, self._thread = self._thread, None
            while self._servers:
                self._servers.popitem()[1].close()
            if thread:
                self._wanted.put(None)
        if thread:
            thread.join()

    def _server(self, key: object, make: Callable[[], ForkServer]) -> ForkServer:
        with self._lock:
            if key not in self._servers:
                if not (self._thread and self._thread.is_alive()):
                    self._wanted = SimpleQueue()
                    self._thread = threading.Thread(
                        target=self._keep, args=[self._wanted], name="samebits-forks", daemon=True
                    )
                    self._thread.start()
                made: Future[ForkServer] = Future()
                self._wanted.put((make, made))
                self._servers[key] = made.result()
            return self._servers[key]

    def _keep(self, wanted: _Requests) -> None:
        while True:
            with suppress(Empty):
                if (request := wanted.get(timeout=CHECK_SECONDS)) is None:
                    return
                make, made = request
                try:
                    made.set_result(make())
                except Exception as error:
                    made.set_exception(error)
            self._close_idle()

    def _close_idle(self) -> None:
        if self._lock.acquire(blocking=False):  # whoever holds it may be waiting for this thread
            try:
                for key, server in list(self._servers.items()):
                    if server.idle_seconds() > self.idle_seconds:
                        self._servers.pop(key).close()
            finally:
                self._lock.release()


def _python_path(environment: Mapping[str, str]) -> Sequence[str]:
    entries = environment.get("PYTHONPATH")
    return [entry or "." for entry in entries.split(os.pathsep)] if entries else []
