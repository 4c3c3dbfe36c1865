"""Runs the daemon's sweeps one at a time, in order: two at once would disturb each other."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from samebits.errors import LimitError, SamebitsError, UnavailableError
from samebits.records import State, Sweep
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.settings import Settings
from samebits_daemon.store import Store
from samebits_daemon.store.db.database import StoreError
from samebits_daemon.sweep import lifecycle
from samebits_daemon.sweep.engine import run_sweep

log = logging.getLogger(__name__)

_TIDY_SECONDS = 1.0
_POLL_SECONDS = 0.1
_SETTLE_PERIODS = 4  # how long a cluster has to come back after downtime, in `settle_seconds`
STOPPING = "the daemon is stopping"
_STORE_TAKEN_OVER = (
    "another daemon has taken this store over, so this one runs nothing until that ends"
)


@dataclass(frozen=True, eq=False)
class _QueueEntry:
    """A place in the queue for work other than a sweep. The thread that asked does the work."""

    stop: threading.Event
    begun: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)


class SweepQueue:
    def __init__(self, settings: Callable[[], Settings], store: Store, fleet: Fleet) -> None:
        self._settings = settings
        self._store = store
        self._fleet = fleet
        self._waiting: deque[str | _QueueEntry] = deque()  # a string is a sweep's id
        self._current: str | _QueueEntry | None = None
        self._adhoc: set[str] = set()  # the waiting sweeps that belong to no schedule
        self._wait_for_devices_until: dict[str, float] = {}  # by sweep, on the monotonic clock
        self._prune = True
        self._serving = False  # whether this daemon holds the store's lock
        self._changed = threading.Condition()  # guards all the fields above
        self._last_error = ""
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, name="sweeps", daemon=True),
            threading.Thread(target=self._tidy, name="tidy", daemon=True),
        ]

    def start(self) -> None:
        """Resume what an earlier daemon left. Raises InvalidRequestError if that one still runs."""
        self._store.sweeps.begin_serving()
        self._serving = True
        self._tidy_once()
        for thread in self._threads:
            thread.start()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def submit(
        self, plan: Plan, *, schedule: str = "adhoc", trigger: str = "", sweep_id: str = ""
    ) -> Sweep:
        """Queue a sweep. Scheduled ones ignore the limit, so that clients cannot starve them."""
        with self._changed:
            if self._stop.is_set():
                raise UnavailableError(STOPPING)
            if not self._is_serving():
                raise UnavailableError(_STORE_TAKEN_OVER)
            if schedule == "adhoc" and len(self._adhoc) >= self._settings().limits.queued_sweeps:
                raise LimitError(
                    f"the queue is full, with {len(self._adhoc)} waiting: try again later,"
                    " or raise queued_sweeps under [limits] in the daemon's settings"
                )
            plan = replace(plan, resumable=True)
            sweep = lifecycle.submit(
                self._store, plan, schedule, trigger=trigger, sweep_id=sweep_id
            )
            self._enqueue(sweep, after_downtime=trigger == "catch_up")
        log.info("sweep %s queued for schedule %s (%s)", sweep.id, schedule, trigger or "request")
        return sweep

    def counts(self) -> dict[str, int]:
        """Count the sweeps by state.

        It takes no lock, whose holder may be waiting for the store.
        """
        queued = sum(isinstance(entry, str) for entry in self._waiting.copy())
        return {"queued": queued, "running": int(isinstance(self._current, str))}

    def prune_soon(self) -> None:
        """Prune the store as soon as nothing is running."""
        with self._changed:
            self._prune = True
            self._changed.notify()

    @contextmanager
    def turn(self, stop: threading.Event, on_wait: Callable[[], object]) -> Iterator[None]:
        """Wait in the queue, and then use the fleet alone.

        `on_wait` is called once if something is ahead. Raises UnavailableError if `stop` is set
        before the turn comes. Sets `stop` when the daemon is stopping.
        """
        turn = _QueueEntry(stop)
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
            while not stop.is_set() and not turn.begun.wait(_POLL_SECONDS):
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
        whole_id = self._store.sweeps.get_sweep(sweep_id).id
        return self._end_if_waiting(whole_id) or self._store.sweeps.cancel_sweep(whole_id)

    def stop(self) -> None:
        """Refuse new sweeps, and leave the running and waiting ones for the next daemon."""
        self._stop.set()  # at once: the lock's holder may be waiting for the database
        with self._changed:
            self._changed.notify()
            for entry in (self._current, *self._waiting):
                if isinstance(entry, _QueueEntry):
                    entry.stop.set()

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            if thread.is_alive():
                thread.join(seconds)

    def _enqueue(self, sweep: Sweep, *, after_downtime: bool) -> None:
        self._waiting.append(sweep.id)
        self._changed.notify()
        if sweep.schedule == "adhoc":
            self._adhoc.add(sweep.id)
        # An external cluster may have gone down with the daemon, so give its nodes time.
        if after_downtime and (ray := self._settings().ray).address:
            self._wait_for_devices_until[sweep.id] = (
                time.monotonic() + _SETTLE_PERIODS * ray.settle_seconds
            )

    def _is_serving(self) -> bool:
        """Whether this daemon still holds the store's lock. Raises StoreError."""
        with self._changed:
            was, self._serving = (
                self._serving,
                not self.stopping and self._store.sweeps.keep_serving(),
            )
            if was and not self._serving and not self.stopping:
                log.error("%s", _STORE_TAKEN_OVER)
                self._abandon_waiting()
            return self._serving

    def _abandon_waiting(self) -> None:
        with self._changed:
            self._store.sweeps.abandon(waiting := self._waiting_sweeps())
            for sweep_id in waiting:
                self._forget(sweep_id)

    def _forget(self, sweep_id: str) -> None:
        self._waiting.remove(sweep_id)
        self._adhoc.discard(sweep_id)
        self._wait_for_devices_until.pop(sweep_id, None)

    def _waiting_sweeps(self) -> list[str]:
        with self._changed:
            return [entry for entry in self._waiting if isinstance(entry, str)]

    def _end_if_waiting(self, sweep_id: str) -> Sweep | None:
        with self._changed:
            if sweep_id not in self._waiting:
                return None
            sweep = lifecycle.end_queued(self._store, sweep_id)
            self._forget(sweep_id)
        log.info("sweep %s %s", sweep.id, sweep.state)
        return sweep

    def _work(self) -> None:
        while True:
            with self._changed:
                self._current = None
                self._changed.wait_for(lambda: self._prune or self._waiting or self.stopping)
                if self.stopping:
                    self._abandon_waiting()
                    self._store.sweeps.end_serving()
                    return
                entry = self._current = None if self._prune else self._waiting.popleft()
                self._prune = isinstance(entry, str)  # after each sweep
                self._adhoc -= {entry}
            if entry is None:
                self._apply_retention()
            elif isinstance(entry, _QueueEntry):
                entry.begun.set()
                entry.over.wait()
            else:
                self._run(entry)

    def _run(self, sweep_id: str) -> None:
        log.info("sweep %s started", sweep_id)
        try:
            if sweep := self._run_with_retries(sweep_id):
                outcome = sweep.state if sweep.state.finished else "left for the next start"
                log.info("sweep %s %s%s", sweep.id, outcome, sweep.error and f": {sweep.error}")
        except Exception as error:  # whatever became of this sweep, the next must still run
            log.exception("sweep %s could not be finished", sweep_id)
            with suppress(SamebitsError):
                if not (sweep := self._store.sweeps.get_sweep(sweep_id)).state.finished:
                    failed = replace(sweep, error=f"a fault in samebits: {error!r}")
                    lifecycle.finish(self._store, failed, State.FAILED)
        finally:
            self._store.sweeps.abandon([sweep_id])

    def _run_with_retries(self, sweep_id: str) -> Sweep | None:
        """Run the sweep, and retry for as long as the store is unreachable."""
        until, logged = self._wait_for_devices_until.pop(sweep_id, 0.0), ""
        while True:
            try:
                if not self._is_serving():
                    return None
                return run_sweep(
                    self._store,
                    self._fleet,
                    sweep_id,
                    suspend=self._stop,
                    wait_for_devices_until=until,
                )
            except StoreError as error:
                if str(error) != logged:
                    log.error("sweep %s waits for its store: %s", sweep_id, error)
                logged = str(error)
                self._stop.wait(_TIDY_SECONDS)

    def _apply_retention(self) -> None:
        try:
            if done := self._store.retention.prune(self._settings().store.retention):
                log.info("retention: %s", done)
        except Exception as error:  # a full store is no reason to stop sweeping
            log.error("retention: %s", error, exc_info=not isinstance(error, SamebitsError))

    def _tidy(self) -> None:
        while not self._stop.wait(_TIDY_SECONDS):
            self._tidy_once()

    def _tidy_once(self) -> None:
        """Notice what other processes did to the store: a `samebits cancel`, or a dead `run`."""
        try:
            with self._changed:
                if not self._is_serving():
                    return
                own = {each for each in (self._current, *self._waiting) if isinstance(each, str)}
                for sweep in lifecycle.claim_resumable(self._store, but=own):
                    log.info("sweep %s taken up again", sweep.id)
                    self._enqueue(sweep, after_downtime=True)
            for sweep_id in filter(self._store.sweeps.cancel_requested, self._waiting_sweeps()):
                self._end_if_waiting(sweep_id)
            lifecycle.close_abandoned(self._store, but=own)
        except Exception as error:
            if str(error) != self._last_error:
                log.error("%s", error, exc_info=not isinstance(error, SamebitsError))
            self._last_error = str(error)
        else:
            self._last_error = ""
