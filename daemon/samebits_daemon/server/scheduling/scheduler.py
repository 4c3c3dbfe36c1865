"""Starts scheduled sweeps: when they are due, once after downtime, and on request."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from samebits.errors import InvalidRequestError, NotFoundError, SamebitsError, UnavailableError
from samebits.records import Schedule, State, Sweep, SweepRequest
from samebits_daemon.model.names import unknown
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.cron import next_after
from samebits_daemon.server.plans import plan_for
from samebits_daemon.server.scheduling.sweep_queue import STOPPING, SweepQueue
from samebits_daemon.server.settings import ScheduleSettings, Settings
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.schedules import ScheduleState
from samebits_daemon.sweep import lifecycle
from samebits_daemon.sweep.planning.absent_devices import without_retired_devices

log = logging.getLogger(__name__)

_LATE = timedelta(minutes=1)  # a firing that is later than this was missed
# If the clock goes back by less than this, no firing is repeated. If by more, the clock was wrong,
# and waiting for it to catch up could take years. Debian's cron uses the same limit.
_CORRECTION = timedelta(hours=3)


@dataclass
class _Timer:
    timing: tuple[str, str]  # cron and zone
    fired_until: datetime
    skipped_for: str = ""  # the last unfinished sweep that caused a firing to be skipped

    @property
    def next_at(self) -> datetime | None:
        return next_after(*self.timing, self.fired_until)


class Scheduler:
    """It has no thread of its own: call `tick` about once a second."""

    def __init__(
        self,
        settings: Callable[[], Settings],
        store: Store,
        queue: SweepQueue,
        clock: Callable[[], datetime] = lifecycle.now,
    ) -> None:
        self._settings, self._store, self._queue, self._clock = settings, store, queue, clock
        self._timers: dict[str, _Timer] = {}
        self._last_errors: dict[str, str] = {}
        self._stopped = False
        self._lock = threading.Lock()

    def tick(self) -> None:
        with self._lock:
            for schedule in () if self._stopped else self._settings().schedules:
                try:
                    self._tick(schedule)
                except Exception as error:  # it stays due, and the others must still fire
                    if self._last_errors.get(schedule.name) != str(error):
                        unforeseen = not isinstance(error, SamebitsError)
                        log.error("schedule %s: %s", schedule.name, error, exc_info=unforeseen)
                    self._last_errors[schedule.name] = str(error)
                else:
                    self._last_errors.pop(schedule.name, None)

    def trigger(self, name: str, why: str = "request") -> Sweep:
        """Queue the schedule's sweep, or return the one that is already queued or running."""
        schedules = {schedule.name: schedule for schedule in self._settings().schedules}
        if not schedules:
            raise NotFoundError("the daemon's settings name no schedule")
        if name not in schedules:
            raise NotFoundError(str(unknown("schedule", name, schedules)))
        with self._lock:
            if self._stopped:
                raise UnavailableError(STOPPING)
            self._timer(schedules[name])
            return self._store.sweeps.unfinished_sweep(name) or self._start(schedules[name], why)

    def schedules(self) -> list[Schedule]:
        now, last = self._clock(), self._store.schedules.last_sweep_ids()
        pinned = self._pinned()
        return [
            Schedule(
                name=each.name,
                cron=each.cron,
                timezone=each.timezone,
                request=each.request,
                on_change=each.on_change,
                next_at=self._next_at(each, now),
                last_sweep=last.get(each.name, ""),
                baseline=pinned.get(each.name, each.baseline),
            )
            for each in self._settings().schedules
        ]

    def stop(self) -> None:
        with self._lock:
            self._stopped = True

    def _next_at(self, schedule: ScheduleSettings, now: datetime) -> datetime | None:
        timer = self._timers.get(schedule.name)
        after = now if timer is None else max(now, timer.fired_until)
        return next_after(schedule.cron, schedule.timezone, after)

    def _pinned(self) -> dict[str, str]:
        return {
            baseline.schedule: baseline.sweep for baseline in self._store.baselines.list_baselines()
        }

    def _tick(self, schedule: ScheduleSettings) -> None:
        timer, now = self._timer(schedule), self._clock()
        timing = (schedule.cron, schedule.timezone)
        if timing != timer.timing or timer.fired_until - now > _CORRECTION:
            self._advance(schedule.name, timer, timing, now)
        if (due := timer.next_at) is None or due > now:
            return
        # Ask the store, which also knows sweeps that an earlier daemon began.
        if (running := self._store.sweeps.unfinished_sweep(schedule.name)) is None:
            self._start(schedule, "catch_up" if now - due > _LATE else "cron")
        elif timer.skipped_for != running.id:
            timer.skipped_for = running.id
            log.warning("schedule %s skips firings until sweep %s ends", schedule.name, running.id)
        self._advance(schedule.name, timer, timing, now)

    def _timer(self, schedule: ScheduleSettings) -> _Timer:
        """Return the schedule's timer. On first use, start one sweep for all missed firings."""
        if schedule.name not in self._timers:
            state, now = self._store.schedules.schedule_state(schedule.name), self._clock()
            timing = (schedule.cron, schedule.timezone)
            timer = _Timer(timing, now)
            if state.fired_until is not None and state.timing == timing:
                timer.fired_until = state.fired_until
            due = timer.next_at
            if (
                due is not None
                and due <= now
                and not self._store.sweeps.unfinished_sweep(schedule.name)
            ):
                self._start(schedule, "catch_up")
            self._timers[schedule.name] = timer
            self._advance(schedule.name, timer, timing, max(now, timer.fired_until))
        return self._timers[schedule.name]

    def _advance(self, name: str, timer: _Timer, timing: tuple[str, str], until: datetime) -> None:
        timer.timing, timer.fired_until = timing, until
        self._store.schedules.update_schedule_state(
            name, lambda state: replace(state, timing=timing, fired_until=until)
        )

    def _start(self, schedule: ScheduleSettings, why: str) -> Sweep:
        name, settings = schedule.name, self._settings()

        def before_sweep(state: ScheduleState) -> ScheduleState:
            state = replace(state, answered=state.answered if why == "change" else {})
            absence = dict(settings.absence)
            return without_retired_devices(
                state, self._clock(), interpreters=settings.interpreters, **absence
            )

        self._store.schedules.update_schedule_state(name, before_sweep)
        request = replace(schedule.request, baseline=self._pinned().get(name, schedule.baseline))
        try:
            plan = plan_for(request, settings, self._store, inherit=False)
        except (InvalidRequestError, NotFoundError) as error:
            return self._unplanned(name, why, request, State.REJECTED, str(error))
        except UnavailableError:
            raise
        except Exception as error:
            log.exception("schedule %s could not be planned", name)
            fault = f"a fault in samebits: {error!r}"
            return self._unplanned(name, why, request, State.FAILED, fault)
        return self._queue.submit(plan, schedule=name, trigger=why)

    def _unplanned(
        self, name: str, why: str, request: SweepRequest, state: State, error: str
    ) -> Sweep:
        """Record a sweep that could not be planned, so that listings and metrics show it."""
        sweep = lifecycle.submit(self._store, Plan(request=request, suites=(), configs=()), name)
        log.error("sweep %s of schedule %s %s: %s", sweep.id, name, state, error)
        try:
            sweep = lifecycle.finish(self._store, replace(sweep, trigger=why, error=error), state)
        finally:
            self._store.sweeps.abandon([sweep.id])  # or, left queued, it would block its schedule
        self._queue.prune_soon()
        return sweep
