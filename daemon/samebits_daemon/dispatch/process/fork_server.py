"""Controls one fork server: a process that has imported torch, and forks runners on request."""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import msgpack

from samebits_daemon.dispatch.process.children import Change, Child
from samebits_daemon.dispatch.process.scratch import KILL_SECONDS
from samebits_daemon.messages.fork_server import OPTION, PACKET_BYTES, Fork, Wait

_TICK_MILLISECONDS = 50
_ANSWER_SECONDS = 60.0


class ForkServer:
    """Any thread may use it. The kernel kills it when the thread that made it ends."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], modules: Sequence[str]
    ) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            # If it fails, a runner is started in the plain way, and that one's output says why.
            self._process = subprocess.Popen(
                [*command, OPTION, *modules, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                process_group=0,
            )
        except BaseException:
            self._socket.close()
            raise
        finally:
            theirs.close()
        self._socket.settimeout(_ANSWER_SECONDS)
        self._lock = threading.RLock()
        self._ready = False
        self._runners: set[int] = set()
        self._used = time.monotonic()

    def wait_until_ready(self, cancelled: threading.Event, deadline: float) -> bool:
        """False if it has ended, or has not finished its imports by that monotonic time."""
        while not cancelled.is_set() and time.monotonic() < deadline:
            with self._lock:
                self._used = time.monotonic()
                if self._process.returncode is not None:
                    return False
                events = select.poll()
                events.register(self._socket, select.POLLIN)
                if not events.poll(0 if self._ready else _TICK_MILLISECONDS):
                    if self._ready:
                        return True
                    continue
                with suppress(ChildProcessError):
                    # Behind a script that starts a container, its pids would not be ours.
                    self._ready = self._ask(None) == self._process.pid
                if not self._ready:
                    self.close()
        return False

    def fork(self, variables: Mapping[str, str], connection: int, output: int) -> Child:
        """Raises ChildProcessError if the server has ended."""
        added = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        with self._lock:
            pid = self._ask(Fork(bytes(Path.cwd()), added), connection, output)
            self._runners.add(pid)
        return _ForkedChild(self, pid)

    def waitid(self, pid: int, options: int) -> Change | None:
        with self._lock:
            self._used = time.monotonic()
            change = self._ask(Wait(pid, options))
            if change and not options & os.WNOWAIT:
                self._runners.discard(pid)
        return change and (change[0], change[1])

    def idle_seconds(self) -> float:
        return 0.0 if self._runners else time.monotonic() - self._used

    def close(self) -> None:
        """The kernel kills its runners with it."""
        with self._lock:
            self._runners.clear()
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(KILL_SECONDS)
                self._process.returncode = -signal.SIGKILL
            self._socket.close()

    def _ask(self, request: Fork | Wait | None, *descriptors: int) -> Any:
        with suppress(OSError):
            if request:
                socket.send_fds(self._socket, [msgpack.encode(request)], descriptors)
            if packet := self._socket.recv(PACKET_BYTES):
                return msgpack.decode(packet)
        self.close()
        raise ChildProcessError("the fork server has ended")


@dataclass(frozen=True)
class _ForkedChild:
    server: ForkServer
    pid: int

    def waitid(self, options: int) -> Change | None:
        return self.server.waitid(self.pid, options)
