"""Follows sweeps for any number of watchers, with one shared poll of the store."""

import threading
import time
from collections.abc import Iterator

from samebits.records import Sweep
from samebits_daemon.store import Store

_POLL_SECONDS = 0.1


class SweepWatcher:
    """It polls the store, so it also follows a sweep that another process runs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._recent: dict[str, Sweep] = {}
        self._expiry = 0.0

    def follow(self, sweep_id: str, gone: threading.Event) -> Iterator[Sweep]:
        """Yield the sweep now and at each change, until it finishes or `gone` is set."""
        sweep = self._store.sweeps.get_sweep(sweep_id)
        yield sweep
        while not sweep.state.finished and not gone.wait(_POLL_SECONDS):
            newer = self._read(sweep.id)
            if newer.revision > sweep.revision or newer.state.finished:
                sweep = newer
                yield sweep

    def _read(self, sweep_id: str) -> Sweep:
        with self._lock:
            if time.monotonic() >= self._expiry:
                self._recent.clear()
                self._expiry = time.monotonic() + _POLL_SECONDS
            if sweep_id not in self._recent:
                self._recent[sweep_id] = self._store.sweeps.get_sweep(sweep_id)
            return self._recent[sweep_id]
