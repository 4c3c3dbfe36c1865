"""Starts the Ray driver process, calls it with deadlines, and cleans up after it."""

import itertools
import os
import queue
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import NamedTuple

import psutil
import xxhash
from msgspec import Raw, msgpack

from samebits.errors import UnavailableError
from samebits_daemon.dispatch.process.exit_reasons import TAIL_BYTES, ending, last_informative_lines
from samebits_daemon.dispatch.process.scratch import KILL_SECONDS, Scratch, kill_group_members
from samebits_daemon.dispatch.ray.messages import (
    Connect,
    ListNodes,
    RayNodeInfo,
    Reply,
    Request,
    Share,
    StopAgent,
)
from samebits_daemon.dispatch.ray.settings import RayAddress, quiet_environment

DRIVER = "samebits_daemon.dispatch.ray.driver"
EMBED_SECONDS = 180.0
JOIN_SECONDS = 60.0
LIST_SECONDS = 30.0
SILENT_SECONDS = 60.0  # as long as Ray itself waits for a head that restarts
_PROMPT_SECONDS = 2.0
_REACH_SECONDS = 5.0
_LEAVE_SECONDS = 3.0
_DEADLINE_STEP_SECONDS = 0.25
_SHARED_BYTES = 32 << 20
# Messages are framed as by the driver's `Connection`. This end buffers them, since a system call
# for each would make its thread wait for the GIL each time.
_LENGTH, _BUFFER_BYTES = struct.Struct("!I"), 1 << 18
_LONGEST_TEMPORARY_PATH = 16  # Ray's sockets go below it, and a socket's path has 107 bytes


def ray_scratch() -> Scratch:
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_PATH
    return Scratch(None if short else "/tmp")


def check_reachable(address: RayAddress | None) -> None:
    """Fail at once, and clearly, where Ray would try for minutes."""
    if find_spec("ray") is None:
        raise UnavailableError("Ray is not installed: pip install 'samebits[daemon]'")
    if address is None:
        return
    with reach(address) as head:
        plain = os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true")
        if plain and not _speaks_grpc(head):
            raise UnavailableError(
                f"cannot use Ray at {address}: what listens there does not answer as Ray does. "
                "A head's port is usually 6379, and one with TLS needs RAY_USE_TLS=1"
            )
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    if not address.client and "raylet" not in names:
        raise UnavailableError(
            f"cannot use Ray at {address}: no Ray node runs on this machine. Join the cluster "
            f"with `ray start --address={address}`, or give a ray://HOST:PORT address"
        )


def reach(address: RayAddress) -> socket.socket:
    try:
        return socket.create_connection((address.host, address.port), _REACH_SECONDS)
    except OSError as error:
        raise UnavailableError(
            f"cannot reach Ray at {address}: {error.strerror or error}"
        ) from None


def _speaks_grpc(server: socket.socket) -> bool:
    """An HTTP/2 server answers a client's preface with a frame of type 4, its settings."""
    try:
        server.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        return server.recv(9)[3:4] == b"\4"
    except OSError:
        return False


class _Waiting(NamedTuple):
    agent: str
    future: Future[Reply]
    seconds: float
    until: float


class DriverLink:
    """One driver process. Once it is gone, every call fails at once with `failure`."""

    def __init__(self, address: RayAddress | None) -> None:
        self.failure = ""
        self.connected = False
        self._address = address
        self._silent_since: float | None = None  # when the head stopped answering
        self._ids = itertools.count()
        self._waiting: dict[int, _Waiting] = {}
        self._shared: dict[str, int] = {}  # sizes by key, the least recently used first
        self._sharing = threading.Lock()
        self._cleared = threading.Event()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._scratch = ray_scratch()
        self.folder = self._scratch.folder
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # whatever the default timeout is
        theirs.setblocking(True)
        try:
            with (self.folder / "driver.log").open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", DRIVER, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    env=quiet_environment(os.environ, self.folder, address),
                    start_new_session=True,  # all of an embedded Ray stays in this session
                )
        except BaseException:
            self._socket.close()
            self._scratch.close()
            raise
        finally:
            theirs.close()
        self._scratch.watch(self._process.pid)
        self._reader = threading.Thread(target=self._read, name="samebits-ray", daemon=True)
        self._writer = threading.Thread(target=self._write, name="samebits-ray", daemon=True)
        self._writer.start()
        self._reader.start()
        threading.Thread(target=self._keep_deadlines, name="samebits-ray", daemon=True).start()

    def connect(self, extra_nodes: int) -> None:
        address = self._address
        reply = self.ask(
            lambda number: Connect(number, str(address or ""), extra_nodes, str(self.folder)),
            JOIN_SECONDS if address else EMBED_SECONDS,
        )
        if reply.error:
            what = f"cannot use Ray at {address}" if address else "cannot start Ray"
            raise UnavailableError(f"{what}: {reply.error}{self.log_tail()}")
        self.connected = True

    def members(self) -> list[RayNodeInfo]:
        """List Ray's nodes, or raise UnavailableError. Closes the link if the head is lost."""
        asked_at = time.monotonic()
        try:
            reply = self.ask(ListNodes, _PROMPT_SECONDS if self._address else LIST_SECONDS)
            if reply.late and self._address:
                reach(self._address).close()  # Ray does not tell a dead head from a slow one
                reply = self.ask(ListNodes, LIST_SECONDS)
            if not reply.error:
                self._silent_since = None
                return msgpack.decode(reply.answer, type=list[RayNodeInfo])
            why = self.failure or f"Ray does not list its nodes: {reply.error}{self.log_tail()}"
        except UnavailableError as error:
            why = str(error)
        since = self._silent_since = self._silent_since or asked_at
        if not reply.late or time.monotonic() - since >= SILENT_SECONDS:
            self.close(why)
        raise UnavailableError(why)

    def ask(self, request: Callable[[int], Request], seconds: float, agent: str = "") -> Reply:
        """Build the request from a new id, send it, and wait. A failure is returned as a reply."""
        return self.send(request, seconds, agent).result()

    def send(
        self, request: Callable[[int], Request], seconds: float, agent: str = ""
    ) -> Future[Reply]:
        """Like `ask`, but returns at once. The future's callbacks must not wait."""
        number = next(self._ids)
        encoded = msgpack.encode(request(number))
        future: Future[Reply] = Future()
        with self._lock:
            if self.failure:
                future.set_result(Reply(number, error=self.failure, fatal=True))
            else:
                self._waiting[number] = _Waiting(agent, future, seconds, time.monotonic() + seconds)
                self._outbox.put(encoded)
        return future

    @contextmanager
    def sharing(self, data: Raw) -> Iterator[str]:
        """Give the key of these bytes in Ray's object store. It is valid for calls sent within."""
        key = xxhash.xxh3_128_hexdigest(data)
        with self._sharing:
            if self._shared.pop(key, None) is None:
                drop = []
                while self._shared and sum(self._shared.values()) + len(data) > _SHARED_BYTES:
                    drop.append(next(iter(self._shared)))
                    del self._shared[drop[-1]]
                self._outbox.put(msgpack.encode(Share(next(self._ids), key, bytes(data), drop)))
            self._shared[key] = len(data)
            yield key

    def stop_agent(self, agent: str, why: str) -> None:
        """Kill an agent, and fail the calls that wait for it."""
        self._outbox.put(msgpack.encode(StopAgent(next(self._ids), agent)))
        self._fail(why, agent)

    def log_tail(self) -> str:
        lines: list[bytes] = []
        for path in (
            *self.folder.glob("ray/session_latest/logs/[gr]*.err"),
            self.folder / "driver.log",
        ):
            with suppress(OSError), path.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                lines += (line for line in log.read().splitlines() if b" INFO " not in line)
        tail = last_informative_lines(b"\n".join(lines), 3)
        return f" (Ray's log ends: {tail})" if tail else ""

    def close(self, why: str = "the connection to Ray was closed") -> None:
        with self._lock:
            self.failure = self.failure or why
        self._fail(self.failure)
        with suppress(OSError):
            if self._address is not None:
                self._socket.shutdown(socket.SHUT_WR)
                self._reader.join(_LEAVE_SECONDS)
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()

    def _fail(self, why: str, agent: str | None = None) -> None:
        with self._lock:
            failed = [n for n, each in self._waiting.items() if agent in (None, each.agent)]
        for number in failed:
            self._answer(Reply(number, error=why, fatal=True))

    def _answer(self, reply: Reply) -> None:
        with self._lock:
            waiting = self._waiting.pop(reply.id, None)
        if waiting:
            waiting.future.set_result(reply)

    def _keep_deadlines(self) -> None:
        while not self._cleared.wait(_DEADLINE_STEP_SECONDS):
            now = time.monotonic()
            with self._lock:
                late = [(n, each.seconds) for n, each in self._waiting.items() if each.until < now]
            for number, seconds in late:
                error = f"no answer in {seconds:g} s"
                self._answer(Reply(number, error=error, fatal=True, late=True))

    def _write(self) -> None:
        # This has its own thread, so that a driver that stops reading cannot block a caller past
        # its deadline.
        with suppress(OSError), self._socket.makefile("wb", _BUFFER_BYTES) as outgoing:
            while (message := self._outbox.get()) is not None:
                outgoing.writelines([_LENGTH.pack(len(message)), message])
                if self._outbox.empty():
                    outgoing.flush()

    def _read(self) -> None:
        decoder = msgpack.Decoder(Reply)
        try:
            with suppress(OSError), self._socket.makefile("rb", _BUFFER_BYTES) as incoming:
                while len(header := incoming.read(_LENGTH.size)) == _LENGTH.size:
                    (length,) = _LENGTH.unpack(header)
                    if len(message := incoming.read(length)) == length:
                        self._answer(decoder.decode(message))
        finally:
            self._clear_up()

    def _clear_up(self) -> None:
        if not self.failure:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            status = self._process.returncode
            how = "closed its connection" if status is None else ending(status)
            failure = f"the Ray driver {how}{self.log_tail()}"
            with self._lock:
                self.failure = failure
        self._fail(self.failure)
        # An embedded Ray holds nothing worth saving, and parts of it stay unless they are killed.
        kill_group_members({self._process.pid})
        self._scratch.forget(self._process.pid)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_SECONDS)
        self._cleared.set()
        self._outbox.put(None)
        self._writer.join(KILL_SECONDS)
        self._socket.close()
        self._scratch.close()
