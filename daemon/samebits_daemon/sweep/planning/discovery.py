"""Probes the fleet for a sweep, in a way that the sweep can still be cancelled."""

import threading
import time
from concurrent.futures import Future, wait

from samebits.errors import UnavailableError
from samebits.records import Inventory
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.dispatch.task_dispatcher import CANCELLED
from samebits_daemon.sweep.progress import Progress

_POLL_SECONDS = 0.1
_PROBE_AGAIN_SECONDS = 5.0


def discover(fleet: Fleet, progress: Progress, expected: set[str], until: float) -> Inventory:
    """Probe the fleet. Retry for the cluster and `expected` devices up to monotonic `until`."""
    while time.monotonic() < until:
        try:
            inventory = _probe(fleet, progress)
            if expected <= {device.id for device in inventory.devices}:
                return inventory
        except UnavailableError:
            pass
        again_at = min(time.monotonic() + _PROBE_AGAIN_SECONDS, until)
        while time.monotonic() < again_at:
            _raise_if_stopped(progress)
            time.sleep(_POLL_SECONDS)
    return _probe(fleet, progress)


def _probe(fleet: Fleet, progress: Progress) -> Inventory:
    """Probe in a thread, so that a slow Ray start or node does not block a cancellation."""
    found: Future[Inventory] = Future()

    def probe() -> None:
        try:
            found.set_result(fleet.discover())
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=probe, name="discover", daemon=True).start()
    while not wait([found], timeout=_POLL_SECONDS).done:
        _raise_if_stopped(progress)
    return found.result()


def _raise_if_stopped(progress: Progress) -> None:
    if progress.stopped():
        raise UnavailableError(CANCELLED)
