"""Runs the work of thousands of devices on a few threads.

A routine is a generator. It yields a future where it would wait for a node, and None where it has
made progress. While it waits it holds no thread.
"""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any

Pending = Future[Any]
Routine = Generator[Pending | None, None, None]

# Threads that can all run only compete for the GIL. So a large fleet gets few, and more only while
# some are held up, as when they send inputs to a node.
_FEW_ROUTINES, _FEW_THREADS, _MOST_THREADS = 64, 3, 256
_TICK_SECONDS = 0.2
# In a busy process, a slow step may only have waited for the GIL, which more threads make worse.
_HELD_UP_SECONDS, _HELD_UP_IF_BUSY_SECONDS, _BUSY_SHARE = 0.1, 2.0, 0.2


def pause(pending: Pending) -> None:
    """Wait for it in this thread, but only for a moment: the caller may be asked to stop."""
    wait([pending], _TICK_SECONDS)


def run_together(
    routines: Sequence[Routine], stopped: Callable[[], bool], abort: Callable[[BaseException], None]
) -> None:
    """Run all the routines to their end, and then raise the first failure.

    A routine may be resumed before its future is done. All are, once `stopped` is true or raises.
    `abort` is told of each failure, and must make `stopped` raise.
    """
    if len(routines) == 1:
        with closing(routines[0]) as only:
            for pending in filter(None, only):
                pause(pending)
    elif routines:
        _Scheduler(routines, abort).run(stopped)


class _Scheduler:
    def __init__(self, routines: Sequence[Routine], abort: Callable[[BaseException], None]) -> None:
        self._abort = abort
        self._unfinished = set(routines)
        self._waiting: dict[Routine, Pending] = {}
        self._due: SimpleQueue[Routine | None] = SimpleQueue()  # None ends a thread
        for routine in routines:
            self._due.put(routine)
        self._failures: list[BaseException] = []
        self._over = threading.Event()
        self._least = len(routines) if len(routines) <= _FEW_ROUTINES else _FEW_THREADS
        self._threads: list[threading.Thread] = []
        self._size = 0  # the threads that have not been told to end
        self._running: dict[Routine, float] = {}  # since when
        self._clocks = time.monotonic(), time.process_time()

    def run(self, stopped: Callable[[], bool]) -> None:
        while not self._over.is_set():
            try:
                wanted = self._least + 4 * self._held_up()
                self._resize(min(wanted, len(self._unfinished), _MOST_THREADS))
                if self._over.wait(_TICK_SECONDS) or not stopped():
                    continue
            except BaseException as error:
                self._fail(error)
                if not self._size:  # not even one thread could be started
                    raise
            for routine in list(self._waiting):
                self._resume(routine)
        self._resize(0)
        for thread in self._threads:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _held_up(self) -> int:
        (then, used), self._clocks = self._clocks, (time.monotonic(), time.process_time())
        now = self._clocks[0]
        is_busy = self._clocks[1] - used > _BUSY_SHARE * (now - then)
        long_ago = now - (_HELD_UP_IF_BUSY_SECONDS if is_busy else _HELD_UP_SECONDS)
        return sum(since < long_ago for since in list(self._running.values()))

    def _resize(self, count: int) -> None:
        self._threads = [each for each in self._threads if each.is_alive()]
        while self._size < count:
            thread = threading.Thread(target=self._work, name="device")
            thread.start()
            self._threads.append(thread)
            self._size += 1
        while self._size > count:
            self._due.put(None)
            self._size -= 1

    def _work(self) -> None:
        while (routine := self._due.get()) is not None:
            self._running[routine] = time.monotonic()
            try:
                pending = next(routine)
            except BaseException as error:
                if not isinstance(error, StopIteration):
                    self._fail(error)
                self._unfinished.remove(routine)
                if not self._unfinished:
                    self._over.set()
                continue
            finally:
                del self._running[routine]
            if pending is None:
                self._due.put(routine)
            else:
                self._waiting[routine] = pending
                pending.add_done_callback(partial(self._resume, routine))

    def _resume(self, routine: Routine, _done: object = None) -> None:
        if self._waiting.pop(routine, None):
            self._due.put(routine)

    def _fail(self, error: BaseException) -> None:
        self._failures = self._failures or [error]
        self._abort(error)
