"""One runner, seen from outside: it answers, dies or misses a deadline, and each gives a Result."""

import os
import select
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from samebits.records import Status
from samebits_daemon.dispatch.memory_watch import MemoryWatch
from samebits_daemon.dispatch.output import TAIL_BYTES, ending, fallbacks, telling_lines
from samebits_daemon.dispatch.scratch import KILL_SECONDS, Scratch
from samebits_daemon.messages import Load, Result, Setup, Task

_TICK_SECONDS = 0.05  # how soon a cancellation, or a death that closes no socket, is noticed
_EXIT_SECONDS = 2.0
STOPPED_SECONDS = 10.0  # a tool that samples a process may stop it for a moment
_CHUNK_BYTES = 1 << 16
_OVERLAP_BYTES = 512  # a warning may straddle two chunks
# The framing of multiprocessing's Connection, whose own reads and writes take no deadline.
_LENGTH = struct.Struct("!I")


class RunnerProcess:
    """Use it from one thread: the kernel kills a runner when the thread that started it ends."""

    def __init__(
        self,
        environment: Mapping[str, str],
        scratch: Scratch,
        cancelled: threading.Event,
        command: Sequence[str],
        memory: MemoryWatch,
        memory_limit_gib: float | None,
    ) -> None:
        self._memory = memory
        self._held_when_loaded = 0
        self._stopped_since: float | None = None
        self._scratch = scratch
        self._cancelled = cancelled
        self._decoder = msgspec.msgpack.Decoder(Result)
        self._tail = b""
        self.fell_back: dict[str, None] = {}  # the ops of the last task that ran on the CPU
        self._socket, theirs = socket.socketpair()
        try:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=environment,
                process_group=0,
            )
        except BaseException:
            self._socket.close()
            raise
        finally:
            theirs.close()
        scratch.watch(self._process.pid)
        self._allowance = memory.admit(self._process.pid, memory_limit_gib)
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._socket.setblocking(False)
        self._events = select.poll()
        self._events.register(self._output, select.POLLIN)
        self._printing = True
        self.alive = True

    def ask(self, message: Setup | Task, seconds: float, doing: str = "") -> Result:
        """The runner's answer. Without one the runner is ended, and the result says why."""
        began = time.monotonic()
        self._drain()
        self._tail = b""  # what an earlier task printed explains nothing about this one
        self.fell_back = {}
        self._stopped_since = None
        answer = self._exchange(msgspec.msgpack.encode(message), began + seconds)
        took = time.monotonic() - began
        if answer is not None:
            self._drain_all()  # whatever it printed before it answered is in the pipe by now
            try:
                result = self._decoder.decode(answer)
                if isinstance(message, Setup | Load):
                    self._held_when_loaded = self._allowance.family.held()
                return result
            except msgspec.DecodeError as error:
                status, what = Status.CRASHED, f"sent an answer that cannot be read ({error})"
        elif self._cancelled.is_set():
            status, what = Status.LOST, "was cancelled"
        elif self._allowance.verdict:
            status, what = Status.CRASHED, self._allowance.verdict
        elif self._stopped_too_long():
            status = Status.TIMEOUT
            what = f"was stopped by a signal, and killed after {STOPPED_SECONDS:g} s"
        elif took >= seconds and not self._exited():
            status, what = Status.TIMEOUT, f"was killed at its deadline of {seconds:g} s"
        else:
            status, what = Status.CRASHED, "closed its connection"
            if self._wait_for_exit():
                self._kill()
                what = ending(self._process.returncode)
                if self._process.returncode == -signal.SIGKILL:
                    what = self._memory.why_killed(self._allowance) or what
        self._kill()
        reason = f"the runner {what} {doing}".rstrip()
        if status is not Status.LOST and (line := telling_lines(self._tail)):
            reason += f"; its last output: {line}"
        return Result(status, reason, took)

    def spent(self) -> bool:
        """Whether a task would be blamed for what came before: a death, or leaked memory."""
        if self._allowance.verdict or self._exited():
            return True
        return bool(self._allowance.above((self._held_when_loaded + self._allowance.limit) / 2))

    def close(self) -> None:
        """Let an idle runner tidy up and exit, then kill whatever is left of its group."""
        if self.alive:
            self._socket.close()
            self._wait_for_exit()
            self._kill()

    def _exchange(self, message: bytes, deadline: float) -> bytes | None:
        unsent = memoryview(_LENGTH.pack(len(message)) + message)
        received = bytearray()
        exited = False
        while not self._cancelled.is_set():
            try:
                with suppress(BlockingIOError):
                    while unsent:
                        unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
                with suppress(BlockingIOError):
                    while chunk := self._socket.recv(_CHUNK_BYTES):
                        received += chunk
                        size = len(received) - _LENGTH.size
                        if size >= 0 and size >= _LENGTH.unpack_from(received)[0]:
                            return bytes(received[_LENGTH.size :])
                    return None
            except ConnectionError:
                return None
            if exited or time.monotonic() >= deadline or self._stopped_too_long():
                return None
            self._events.register(self._socket, select.POLLIN | (select.POLLOUT if unsent else 0))
            self._events.poll(_TICK_SECONDS * 1000)
            self._drain()
            exited = self._exited()  # a grandchild may hold the socket open
        return None

    def _drain(self) -> bool:
        """Read some output, and say whether there was any."""
        if not self._printing:
            return False
        try:
            chunk = os.read(self._output.fileno(), _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._events.unregister(self._output)
            self._printing = False
        self.fell_back |= dict.fromkeys(fallbacks(self._tail[-_OVERLAP_BYTES:] + chunk))
        self._tail = (self._tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        return bool(chunk)

    def _drain_all(self) -> None:
        for _ in range(16):  # bounded: a process that left the group may go on printing
            if not self._drain():
                return

    def _exited(self) -> bool:
        # It is not reaped here, so that its group's id stays ours until the group is killed.
        options = os.WEXITED | os.WNOHANG | os.WNOWAIT
        try:
            return os.waitid(os.P_PID, self._process.pid, options) is not None
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            return True

    def _stopped_too_long(self) -> bool:
        stopped, now = False, time.monotonic()
        with suppress(ChildProcessError):
            options = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            stopped = os.waitid(os.P_PID, self._process.pid, options) is not None
        self._stopped_since = (self._stopped_since or now) if stopped else None
        return now - (self._stopped_since or now) >= STOPPED_SECONDS

    def _wait_for_exit(self) -> bool:
        deadline = time.monotonic() + _EXIT_SECONDS
        while not self._exited():
            if time.monotonic() >= deadline:
                return False
            if not self._drain():
                time.sleep(0.005)
        return True

    def _kill(self) -> None:
        if not self.alive:
            return
        self.alive = False
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._allowance.family.kill()
        self._scratch.forget(self._process.pid)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(KILL_SECONDS)
        self._memory.release(self._allowance)
        self._drain_all()
        self._output.close()
        self._socket.close()
