"""A running sweep's record, saved as it changes, and whether it has been told to stop."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from samebits.records import Status, Sweep
from samebits_daemon.store import Store

_INTERVAL_SECONDS = 0.25


class Progress:
    """Safe to share between threads."""

    def __init__(
        self, store: Store, sweep: Sweep, stop: threading.Event, on_change: Callable[[Sweep], None]
    ) -> None:
        self._store, self._stop, self._on_change = store, stop, on_change
        self._lock = threading.RLock()
        self._saved_at = self._asked_at = 0.0
        self._halted = False
        self.sweep = sweep

    def change(self, **fields: Any) -> None:
        with self._lock:
            self.sweep = replace(self.sweep, revision=self.sweep.revision + 1, **fields)
            self._store.save_sweep(self.sweep)
            self._saved_at = time.monotonic()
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
            if time.monotonic() - self._saved_at >= _INTERVAL_SECONDS:
                self.change()

    def add(self, *, problems: Iterable[str] = (), notes: Iterable[str] = ()) -> None:
        with self._lock:
            self.sweep = replace(
                self.sweep,
                problems=tuple(dict.fromkeys([*self.sweep.problems, *problems])),
                notes=tuple(dict.fromkeys([*self.sweep.notes, *notes])),
            )

    def halt(self) -> None:
        self._halted = True

    def stopped(self) -> bool:
        if not self._halted and time.monotonic() - self._asked_at >= _INTERVAL_SECONDS:
            self._asked_at = time.monotonic()
            if self._store.cancel_requested(self.sweep.id):
                self.halt()
        if self._stop.is_set():
            self.halt()
        return self._halted
