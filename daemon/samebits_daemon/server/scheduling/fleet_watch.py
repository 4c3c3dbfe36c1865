"""Starts the `on_change` schedules when a node joins, or its driver or torch changes."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from samebits.errors import SamebitsError
from samebits.records import Device, Inventory
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.model.names import listed
from samebits_daemon.server.scheduling.scheduler import Scheduler
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.server.settings import ScheduleSettings, Settings
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.absent_devices import software
from samebits_daemon.sweep.planning.device_selection import selected

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60.0  # each attempt to reach Ray may start a driver
# the longest wait, in `settle_seconds`: an autoscaled cluster may never settle
_MAX_SETTLE_PERIODS = 30


class WatchedFleet(Fleet, Protocol):
    def members(self) -> frozenset[str]:
        """Return an id for each live node, without probing. A restarted node has a new id."""


class FleetWatch:
    """It has no thread of its own: call `tick` every few seconds."""

    def __init__(
        self,
        settings: Callable[[], Settings],
        store: Store,
        fleet: WatchedFleet,
        queue: SweepQueue,
        scheduler: Scheduler,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._store, self._fleet = settings, store, fleet
        self._queue, self._scheduler, self._clock = queue, scheduler, clock
        self._members: frozenset[str] = frozenset()
        self._changed_at = 0.0
        self._joined_at: float | None = None  # when the first of the unprobed nodes joined
        self._probed: frozenset[str] = frozenset()
        self._probed_for: tuple[ScheduleSettings, ...] = ()
        self._probed_at = self._failed_at = -math.inf
        self._last_error = ""

    def tick(self) -> None:
        schedules = tuple(each for each in self._settings().schedules if each.on_change)
        if not schedules or self._clock() - self._failed_at < _RETRY_SECONDS:
            return
        try:
            self._update_members()
            if schedules != self._probed_for or self._is_time():
                self._probe(schedules)
        except SamebitsError as error:
            if str(error) != self._last_error and not self._queue.stopping:
                log.error("cannot watch the fleet for changes: %s", error)
            self._failed_at, self._last_error = self._clock(), str(error)
        else:
            self._last_error = ""

    def _update_members(self) -> None:
        members, now = self._fleet.members(), self._clock()
        if members != self._members:
            self._members, self._changed_at = members, now
        if members <= self._probed:
            self._joined_at = None
        elif self._joined_at is None:
            self._joined_at = now

    def _is_time(self) -> bool:
        ray, now = self._settings().ray, self._clock()
        if self._joined_at is None:  # torch can be upgraded while a Ray node stays up
            return now - self._probed_at >= ray.reprobe_seconds
        # While some nodes are back and others are down, a rolling restart is under way.
        settled = len(self._members) >= len(self._probed)
        if settled and now - self._changed_at >= ray.settle_seconds:
            return True
        return now - self._joined_at >= _MAX_SETTLE_PERIODS * ray.settle_seconds

    def _probe(self, schedules: tuple[ScheduleSettings, ...]) -> None:
        # A probe opens every card, so it takes its turn in the queue of sweeps.
        with self._queue.turn(threading.Event(), lambda: None):
            members = self._fleet.members()
            inventory = self._fleet.discover()
            for schedule in schedules:
                self._trigger_if_changed(schedule, inventory)
        self._probed, self._probed_for, self._probed_at = members, schedules, self._clock()
        self._joined_at = None

    def _trigger_if_changed(self, schedule: ScheduleSettings, inventory: Inventory) -> None:
        name, state = schedule.name, self._store.schedules.schedule_state(schedule.name)
        present = selected(inventory.devices, schedule.devices)
        if (known := state.known) is None:  # the first start does not count as a change
            found = _software(present)
            self._store.schedules.update_schedule_state(name, lambda old: replace(old, known=found))
            return
        # A change starts one sweep, even if that fails, or the device is gone again by then.
        changed = {
            device_id: now
            for device_id, now in _software(present).items()
            if now not in (known.get(device_id), state.answered.get(device_id))
        }
        if changed:
            log.info("schedule %s: new or changed: %s", name, listed(list(changed)))
            self._scheduler.trigger(name, "change")
            self._store.schedules.update_schedule_state(
                name, lambda old: replace(old, answered=old.answered | changed)
            )


def _software(devices: Sequence[Device]) -> dict[str, str]:
    return {device.id: software(device) for device in devices}
