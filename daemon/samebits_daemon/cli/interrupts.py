"""Handles Ctrl-C, SIGTERM and SIGHUP. The first signal cancels cleanly, and a second one exits."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import TypeVar

from samebits.errors import SamebitsError
from samebits_daemon.cli.streams import complain

Result = TypeVar("Result")

# `timeout`, and supervisors like it, signal both the process and its group. That counts as one.
_SAME_REQUEST_SECONDS = 1.0


@contextmanager
def _handling(first: Callable[[], None]) -> Iterator[None]:
    asked_at = math.inf

    def handle(_number: int, _frame: object) -> None:
        nonlocal asked_at
        if asked_at == math.inf:
            asked_at = time.monotonic()
            first()
        elif time.monotonic() - asked_at > _SAME_REQUEST_SECONDS:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    with ExitStack() as restore:
        for number in numbers:
            restore.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextmanager
def raise_on_signal() -> Iterator[None]:
    """Any of the signals raises KeyboardInterrupt, so that cleaning up happens."""

    def unwind() -> None:
        raise KeyboardInterrupt

    with _handling(unwind):
        yield


@contextmanager
def showing_on_interrupt(show: Callable[[Result], object]) -> Iterator[Callable[[Result], object]]:
    """Yield a function that takes the result so far. After an interrupt, the last is shown."""
    last: deque[Result] = deque(maxlen=1)
    try:
        yield last.append
    except KeyboardInterrupt:
        if last:
            show(last[0])
        raise


@contextmanager
def cancel_on_signal() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that registers how to cancel. A signal that comes earlier waits for it."""
    # A handler may interrupt code that holds any lock, so it only posts to this queue, whose
    # `put` is reentrant, and a thread does the cancelling.
    requests: SimpleQueue[bool] = SimpleQueue()

    def wait(cancel: Callable[[], object]) -> None:
        if requests.get():
            complain("cancelling; interrupt again to leave without a report")
            try:
                cancel()
            except SamebitsError as error:
                complain(f"could not cancel: {error}")

    try:
        with _handling(lambda: requests.put(True)):
            yield lambda cancel: threading.Thread(target=wait, args=[cancel], daemon=True).start()
    finally:
        requests.put(False)
