"""Runs the daemon's sweeps one at a time, in order: two at once would disturb each other."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from samebits.errors import LimitError, SamebitsError, UnavailableError
from samebits.records import Sweep
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.settings import Settings
from samebits_daemon.store import Store
from samebits_daemon.sweep import lifecycle
from samebits_daemon.sweep.engine import run_sweep

log = logging.getLogger(__name__)

_TIDY_SECONDS = 1.0
_LOOK_SECONDS = 0.1
STOPPING = "the daemon is stopping"


@dataclass(frozen=True, eq=False)
class _Turn:
    """A place in the queue for work that is no sweep, and is done by the thread that asked."""

    stop: threading.Event
    begun: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)


class SweepQueue:
    def __init__(self, settings: Callable[[], Settings], store: Store, fleet: Fleet) -> None:
        self._settings = settings
        self._store = store
        self._fleet = fleet
        self._waiting: deque[str | _Turn] = deque()  # a sweep is here by its id
        self._current: str | _Turn | None = None
        self._adhoc: set[str] = set()  # those of the waiting sweeps that are no schedule's
        self._prune = True
        self._changed = threading.Condition()  # guards those four
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, name="sweeps", daemon=True),
            threading.Thread(target=self._tidy, name="tidy", daemon=True),
        ]

    def start(self) -> None:
        lifecycle.close_abandoned(self._store)
        for thread in self._threads:
            thread.start()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def submit(self, plan: Plan, *, schedule: str = "adhoc", trigger: str = "") -> Sweep:
        """A schedule's sweep is always let in, so that clients cannot starve it."""
        with self._changed:
            if self._stop.is_set():
                raise UnavailableError(STOPPING)
            if schedule == "adhoc" and len(self._adhoc) >= self._settings().limits.queued_sweeps:
                raise LimitError(
                    f"the queue is full, with {len(self._adhoc)} waiting: try again later,"
                    " or raise queued_sweeps under [limits] in the daemon's settings"
                )
            sweep = lifecycle.submit(self._store, plan, schedule)
            # Before anything else can fail: a sweep that is stored must come to an end.
            self._waiting.append(sweep.id)
            self._changed.notify()
            if schedule == "adhoc":
                self._adhoc.add(sweep.id)
                log.info("sweep %s queued", sweep.id)
            else:
                self._store.save_sweep(sweep := replace(sweep, trigger=trigger))
                log.info("sweep %s queued for schedule %s (%s)", sweep.id, schedule, trigger)
        return sweep

    def prune_soon(self) -> None:
        """Once nothing is running."""
        with self._changed:
            self._prune = True
            self._changed.notify()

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
                raise UnavailableError(STOPPING)
            behind = bool(self._waiting or self._current)
            self._waiting.append(turn)
            self._changed.notify()
        try:
            if behind:
                on_wait()
            while not stop.is_set() and not turn.begun.wait(_LOOK_SECONDS):
                pass
            if stop.is_set():
                raise UnavailableError(STOPPING if self._stop.is_set() else "it was cancelled")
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
            self._adhoc.discard(sweep_id)
        log.info("sweep %s %s", sweep.id, sweep.state)
        return sweep

    def _work(self) -> None:
        while True:
            with self._changed:
                self._current = None
                self._changed.wait_for(lambda: self._prune or self._waiting or self.stopping)
                if self.stopping:
                    return
                entry = self._current = None if self._prune else self._waiting.popleft()
                self._prune = isinstance(entry, str)  # after each sweep
                self._adhoc -= {entry}
            if entry is None:
                self._apply_retention()
            elif isinstance(entry, _Turn):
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

    def _apply_retention(self) -> None:
        try:
            if done := self._store.prune(self._settings().store.retention):
                log.info("retention: %s", done)
        except Exception as error:  # a full store is no reason to stop sweeping
            log.error("retention: %s", error, exc_info=not isinstance(error, SamebitsError))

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
