"""Saves a running sweep's progress, and tells its threads when to stop."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from samebits.records import Status, Sweep
from samebits_daemon.store import Store

_INTERVAL_SECONDS = 0.25


class SuspendedError(Exception):
    """The daemon is stopping, and the next daemon will resume the sweep."""


class Progress:
    """A running sweep's record. Safe to share between threads.

    A sweep that is stopped runs on to its end, and records its open work as lost. One that is
    suspended or aborted records nothing more: this object's methods raise.
    """

    def __init__(
        self,
        store: Store,
        sweep: Sweep,
        stop: threading.Event,
        on_change: Callable[[Sweep], None],
        suspend: threading.Event | None = None,
    ) -> None:
        self._store, self._stop, self._on_change = store, stop, on_change
        self._suspend = suspend or threading.Event()
        self._lock = threading.RLock()
        self._saved_at = self._asked_at = 0.0
        self._cancelled = self._behind = False
        self._failure: BaseException | None = None
        self.sweep = sweep

    def change(self, **fields: Any) -> None:
        with self._lock:
            self.raise_if_interrupted()
            self.sweep = replace(self.sweep, revision=self.sweep.revision + 1, **fields)
            self._store.sweeps.save_sweep(self.sweep)
            self._saved_at, self._behind = time.monotonic(), False
            self._on_change(self.sweep)

    def begin(self, phase: str, steps: int = 0) -> None:
        """Begin a phase, or add steps to the present one."""
        if phase == self.sweep.phase:
            self.change(steps_total=self.sweep.steps_total + steps)
        else:
            self.change(phase=phase, steps_done=0, steps_total=steps)

    def advance(self, steps: int, ended: Iterable[Status] = ()) -> None:
        with self._lock:
            sweep = self.sweep
            counts = {s.value: getattr(sweep.coverage, s) + n for s, n in Counter(ended).items()}
            coverage = replace(sweep.coverage, **counts) if counts else sweep.coverage
            self.sweep = replace(sweep, steps_done=sweep.steps_done + steps, coverage=coverage)
            self._behind = True
            self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            if self._behind and time.monotonic() - self._saved_at >= _INTERVAL_SECONDS:
                self.change()

    def add(self, *, problems: Iterable[str] = (), notes: Iterable[str] = ()) -> None:
        with self._lock:
            self.sweep = replace(
                self.sweep,
                problems=tuple(dict.fromkeys([*self.sweep.problems, *problems])),
                notes=tuple(dict.fromkeys([*self.sweep.notes, *notes])),
            )

    def abort(self, failure: BaseException) -> None:
        """Make every other thread of the sweep raise this failure."""
        with self._lock:
            self._failure = self._failure or failure

    def raise_if_interrupted(self) -> None:
        if self._failure is not None:
            raise self._failure
        if self._suspend.is_set():
            raise SuspendedError

    def stopped(self) -> bool:
        self.raise_if_interrupted()
        if not self._cancelled and time.monotonic() - self._asked_at >= _INTERVAL_SECONDS:
            self._asked_at = time.monotonic()
            self._catch_up()  # or the steps before a slow case would not show until it ends
            if self._store.sweeps.cancel_requested(self.sweep.id):
                self._cancelled = True
        return self._cancelled or self._stop.is_set()
