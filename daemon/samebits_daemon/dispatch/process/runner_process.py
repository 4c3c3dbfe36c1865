"""Controls one runner process, and turns its answers, crashes and timeouts into results."""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from samebits.records import Status
from samebits_daemon.dispatch.memory.watchdog import MemoryWatchdog
from samebits_daemon.dispatch.process.children import Start
from samebits_daemon.dispatch.process.exit_reasons import ending, last_informative_lines
from samebits_daemon.dispatch.process.message_frames import MessageFrames
from samebits_daemon.dispatch.process.runner_output import RunnerOutput
from samebits_daemon.dispatch.process.scratch import KILL_SECONDS, Scratch
from samebits_daemon.messages import Load, Result, Setup, Task

_TICK_SECONDS = 0.05  # how soon a cancellation, or a death that closes no socket, is noticed
_EXIT_SECONDS, _EXIT_TICK_SECONDS = 2.0, 0.002
STOPPED_SECONDS = 10.0  # a sampling profiler may stop a process for a moment
_CHUNK_BYTES = 1 << 16
_TASKS_AT_ONCE = 256  # in one message
_GATHER_SECONDS = 0.02  # waking for each result would cost more than a small task does


class Answer(NamedTuple):
    place: int  # the task's index among those that were sent
    result: Result
    fell_back: list[str]  # the task's ops that ran on the CPU
    evicted: bool = False  # it was killed to make room for other runners


class RunnerProcess:
    """Use it from one thread: the kernel kills a runner when the thread that started it ends."""

    def __init__(
        self,
        start: Start,
        scratch: Scratch,
        cancelled: threading.Event,
        memory: MemoryWatchdog,
        memory_limit_gib: float | None,
    ) -> None:
        self._memory = memory
        self._held_when_loaded = 0
        self._stopped_since: float | None = None
        self._scratch = scratch
        self._cancelled = cancelled
        self._decoder = msgspec.msgpack.Decoder(Result)
        self._printed = RunnerOutput()
        self._answered = 0
        ours, theirs = socket.socketpair()
        self._output, writing = os.pipe()
        try:
            self._process = start(theirs.fileno(), writing)
        except BaseException:
            ours.close()
            os.close(self._output)
            raise
        finally:
            theirs.close()
            os.close(writing)
        self._returncode = -signal.SIGKILL  # unless its parent says otherwise
        scratch.watch(self._process.pid)
        self._memory_limit = memory.admit(self._process.pid, memory_limit_gib)
        os.set_blocking(self._output, False)
        self._frames = MessageFrames(ours)
        self._events = select.poll()
        self._events.register(self._output, select.POLLIN)
        self._printing = True
        self.alive = True

    def ask(self, message: Setup | Load, seconds: float, doing: str) -> Result:
        """Return the runner's answer. If none comes, kill the runner and say why in the result."""
        payload = message if isinstance(message, Setup) else [message]
        (answer,) = self._exchange(iter([(payload, 1)]), seconds, doing)
        if self.alive:
            self._held_when_loaded = self._memory_limit.processes.held()
        return answer.result

    def ask_all(self, tasks: Iterable[Task], seconds: float) -> Iterator[Answer]:
        """Run the tasks, each with a deadline of `seconds`. At least one gets an answer.

        If the runner ends, only the task that it was running fails. Send the rest to another
        runner.
        """
        rest = iter(tasks)
        lists = iter(lambda: list(islice(rest, _TASKS_AT_ONCE)), [])
        return self._exchange(((some, len(some)) for some in lists), seconds, "")

    def _exchange(
        self, messages: Iterator[tuple[object, int]], seconds: float, doing: str
    ) -> Iterator[Answer]:
        """Send the messages and yield the answers. Each comes with its number of results."""
        frames, printed = self._frames, self._printed
        first = asked = self._answered
        since, running, self._stopped_since = time.monotonic(), printed.running, None
        message, unreadable = next(messages, None), ""
        answers: list[bytearray] = []
        while True:
            if message and not frames.unsent:
                frames.begin(msgspec.msgpack.encode(message[0]))
                asked += message[1]
                message = next(messages, None)
            exited = not answers and self._exited()  # a grandchild may hold the socket open
            answers = frames.exchange()
            self._drain_all()  # whatever it printed before it answered is in the pipe by now
            if printed.running != running:
                since, running = time.monotonic(), printed.running
            for answer in answers:
                try:
                    result = self._decoder.decode(answer)
                except msgspec.DecodeError as error:
                    unreadable = f"sent an answer that cannot be read ({error})"
                    break
                number, self._answered = self._answered, self._answered + 1
                yield Answer(number - first, result, printed.take_fallbacks(number))
                if result.retire:
                    return
            if self._answered == asked and not message:
                return
            if answers and not unreadable and self._leaks():
                return self.kill()
            late = time.monotonic() - since >= seconds
            over = exited or frames.closed or self._cancelled.is_set()
            if unreadable or late or over or (not answers and self._stopped_too_long()):
                break
            if answers:
                self._stopped_since = None
                time.sleep(_GATHER_SECONDS)
            writing = select.POLLOUT if frames.unsent or message else 0
            self._events.register(frames.socket, select.POLLIN | writing)
            self._events.poll(_TICK_SECONDS * 1000)

        took = time.monotonic() - since
        status, what = (
            (Status.CRASHED, unreadable) if unreadable else self._why_silent(seconds, late)
        )
        self.kill()
        blamed = self._answered if unreadable else max(running, self._answered)
        if blamed == first or blamed <= running:  # or else it ended between two tasks
            reason = f"the runner {what} {doing}".rstrip()
            if status is Status.TIMEOUT and late and first:  # the first is the start-up
                reason += " (--timeout sets it)"
            if status is not Status.LOST and (line := last_informative_lines(printed.tail)):
                reason += f"; its last output: {line}"
            place = min(blamed, asked - 1) - first
            yield Answer(place, Result(status, reason, took), [], self._memory_limit.evicted)

    def _why_silent(self, seconds: float, late: bool) -> tuple[Status, str]:
        if self._cancelled.is_set():
            return Status.LOST, "was cancelled"
        if self._memory_limit.kill_reason:
            return Status.CRASHED, self._memory_limit.kill_reason
        if self._stopped_too_long():
            return (
                Status.TIMEOUT,
                f"was stopped by a signal, and killed after {STOPPED_SECONDS:g} s",
            )
        if late and not self._exited():
            return Status.TIMEOUT, f"was killed at its deadline of {seconds:g} s"
        if not self._wait_for_exit():
            return Status.CRASHED, "closed its connection"
        self.kill()
        killed = self._returncode == -signal.SIGKILL
        for_memory = self._memory.why_killed(self._memory_limit) if killed else ""
        return Status.CRASHED, for_memory or ending(self._returncode)

    def is_unusable(self) -> bool:
        """Whether the runner has died or leaked memory, so that the next task would be blamed."""
        return self._exited() or self._leaks()

    def _leaks(self) -> bool:
        halfway = (self._held_when_loaded + self._memory_limit.limit) / 2
        return bool(self._memory_limit.kill_reason or self._memory_limit.above(halfway))

    def close(self) -> None:
        """Let an idle runner tidy up and exit, then kill whatever is left of its group."""
        if self.alive:
            self._frames.socket.close()
            self._wait_for_exit()
            self.kill()

    def _drain(self) -> bool:
        """Read some output, and say whether there was any."""
        if not self._printing:
            return False
        try:
            chunk = os.read(self._output, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._events.unregister(self._output)
            self._printing = False
        self._printed.add(chunk)
        return bool(chunk)

    def _drain_all(self) -> None:
        for _ in range(16):  # bounded: a process that left the group may go on printing
            if not self._drain():
                return

    def _exited(self) -> bool:
        # It is not reaped here, so that its group's id stays ours until the group is killed.
        options = os.WEXITED | os.WNOHANG | os.WNOWAIT
        try:
            return self._process.waitid(options) is not None
        except ChildProcessError:  # its fork server died, or whoever started us ignores SIGCHLD
            return True

    def _stopped_too_long(self) -> bool:
        stopped, now = False, time.monotonic()
        with suppress(ChildProcessError):
            options = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            stopped = self._process.waitid(options) is not None
        self._stopped_since = (self._stopped_since or now) if stopped else None
        return now - (self._stopped_since or now) >= STOPPED_SECONDS

    def _wait_for_exit(self) -> bool:
        deadline = time.monotonic() + _EXIT_SECONDS
        while not self._exited():
            if time.monotonic() >= deadline:
                return False
            if not self._drain():
                time.sleep(_EXIT_TICK_SECONDS)
        return True

    def kill(self) -> None:
        if not self.alive:
            return
        self.alive = False
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._memory_limit.processes.kill()
        self._scratch.forget(self._process.pid)
        self._reap()
        self._memory.release(self._memory_limit)
        self._drain_all()
        self._printing = False
        os.close(self._output)
        self._frames.socket.close()

    def _reap(self) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                if change := self._process.waitid(os.WEXITED | os.WNOHANG):
                    code, status = change
                    self._returncode = status if code == os.CLD_EXITED else -status
                    return
                time.sleep(_EXIT_TICK_SECONDS)
