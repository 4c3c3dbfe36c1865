"""Runs the daemon's sweeps one at a time, in order: two at once would disturb each other."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from samebits.errors import SamebitsError, UnavailableError
from samebits.records import Sweep
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep import lifecycle
from samebits_daemon.sweep.engine import run_sweep

log = logging.getLogger(__name__)

_TIDY_SECONDS = 1.0
_LOOK_SECONDS = 0.1
_STOPPING = "the daemon is stopping"


@dataclass(frozen=True, eq=False)
class _Turn:
    """A place in the queue for work that is no sweep, and is done by the thread that asked."""

    stop: threading.Event
    begun: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)


class SweepQueue:
    def __init__(self, store: Store, fleet: Fleet) -> None:
        self._store = store
        self._fleet = fleet
        self._waiting: deque[str | _Turn] = deque()  # a sweep is here by its id
        self._current: str | _Turn | None = None
        self._changed = threading.Condition()  # guards those two
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, name="sweeps", daemon=True),
            threading.Thread(target=self._tidy, name="tidy", daemon=True),
        ]

    def start(self) -> None:
        lifecycle.close_abandoned(self._store)
        for thread in self._threads:
            thread.start()

    def submit(self, plan: Plan) -> Sweep:
        with self._changed:
            if self._stop.is_set():
                raise UnavailableError(_STOPPING)
            sweep = lifecycle.submit(self._store, plan)
            self._waiting.append(sweep.id)
            log.info("sweep %s queued", sweep.id)
            self._changed.notify()
        return sweep

    @contextmanager
    def turn(self, stop: threading.Event, on_wait: Callable[[], object]) -> Iterator[None]:
        """Have the fleet to oneself, in order among the sweeps. `on_wait` is called once, if
        something is ahead.

        Raises UnavailableError if `stop` is set before the turn comes. Sets `stop` when the daemon
        is stopping.
        """
        turn = _Turn(stop)
        with self._changed:
            if self._stop.is_set():
                stop.set()
                raise UnavailableError(_STOPPING)
            behind = bool(self._waiting or self._current)
            self._waiting.append(turn)
            self._changed.notify()
        try:
            if behind:
                on_wait()
            while not stop.is_set() and not turn.begun.wait(_LOOK_SECONDS):
                pass
            if stop.is_set():
                raise UnavailableError(_STOPPING if self._stop.is_set() else "it was cancelled")
            yield
        finally:
            with self._changed:
                if turn in self._waiting:
                    self._waiting.remove(turn)
                elif self._current is turn:
                    self._current = None
            turn.over.set()

    def cancel(self, sweep_id: str) -> Sweep:
        whole_id = self._store.get_sweep(sweep_id).id
        return self._end_if_waiting(whole_id) or self._store.cancel_sweep(whole_id)

    def stop(self) -> None:
        """Refuse new sweeps, cancel the waiting ones, and tell the running one to end."""
        with self._changed:
            self._stop.set()
            self._changed.notify()
            for entry in (self._current, *self._waiting):
                if isinstance(entry, _Turn):
                    entry.stop.set()
            try:
                for sweep_id in self._waiting_sweeps():
                    self._end_if_waiting(sweep_id)
            except SamebitsError as error:
                log.error("queued sweeps are left for the next start to close: %s", error)

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            if thread.is_alive():
                thread.join(seconds)

    def _waiting_sweeps(self) -> list[str]:
        with self._changed:
            return [entry for entry in self._waiting if isinstance(entry, str)]

    def _end_if_waiting(self, sweep_id: str) -> Sweep | None:
        with self._changed:
            if sweep_id not in self._waiting:
                return None
            sweep = lifecycle.end_queued(self._store, sweep_id)
            self._waiting.remove(sweep_id)
        log.info("sweep %s %s", sweep.id, sweep.state)
        return sweep

    def _work(self) -> None:
        while True:
            with self._changed:
                self._current = None
                self._changed.wait_for(lambda: self._waiting or self._stop.is_set())
                if self._stop.is_set():
                    return
                entry = self._current = self._waiting.popleft()
            if isinstance(entry, _Turn):
                entry.begun.set()
                entry.over.wait()
            else:
                self._run(entry)

    def _run(self, sweep_id: str) -> None:
        log.info("sweep %s started", sweep_id)
        try:
            sweep = run_sweep(self._store, self._fleet, sweep_id, stop=self._stop)
        except Exception:  # whatever became of this sweep, the next must still run
            log.exception("sweep %s could not be finished", sweep_id)
        else:
            log.info("sweep %s %s%s", sweep.id, sweep.state, sweep.error and f": {sweep.error}")

    def _tidy(self) -> None:
        """Other processes share the store: `samebits cancel` writes to it, and `run` may die."""
        failing = False
        while not self._stop.wait(_TIDY_SECONDS):
            try:
                for sweep_id in filter(self._store.cancel_requested, self._waiting_sweeps()):
                    self._end_if_waiting(sweep_id)
                lifecycle.close_abandoned(self._store)
            except SamebitsError as error:
                if not failing:
                    log.error("%s", error)
                failing = True
            else:
                failing = False
