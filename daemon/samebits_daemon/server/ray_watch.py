"""Keeps the daemon connected to Ray, and reports that to the log, health checks and metrics."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from samebits.errors import SamebitsError

log = logging.getLogger(__name__)

HEALTH_SERVICE = "ray"
TICK_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 30.0
_STEADY_SECONDS = 60.0  # the backoff is reset only after Ray has been up this long


class Connection(Protocol):
    def connect(self) -> None:
        """Join or start Ray, if not connected yet. Raises UnavailableError."""

    def live_nodes(self) -> frozenset[str]:
        """List the nodes without connecting. Raises UnavailableError."""


class RayWatch:
    def __init__(self, ray: Connection, clock: Callable[[], float] = time.monotonic) -> None:
        self._ray, self._clock = ray, clock
        self._nodes: int | None = None  # None while Ray is down
        self._up_since = self._next_attempt = clock()
        self._pause = 0.0
        self._last_error = ""
        self._on_change: Callable[[bool], None] = lambda _: None
        self._over = threading.Event()

    @contextmanager
    def watching(self, on_change: Callable[[bool], None]) -> Iterator[None]:
        """Report whether Ray is up, now and at each change. Leave this before closing Ray."""
        self._on_change = on_change
        on_change(False)
        threading.Thread(target=self._watch, name="ray", daemon=True).start()
        try:
            yield
        finally:
            self._over.set()

    def tick(self) -> None:
        try:
            self._up(len(self._ray.live_nodes()))  # a sweep may have connected
            return
        except SamebitsError as error:
            if self._nodes is not None:
                self._down(f"lost Ray: {error}")
        if self._clock() < self._next_attempt or self._over.is_set():
            return
        self._pause = min(max(2 * self._pause, TICK_SECONDS), _LONGEST_PAUSE_SECONDS)
        try:
            self._ray.connect()
            self._up(len(self._ray.live_nodes()))
        except SamebitsError as error:
            self._down(str(error))
        self._next_attempt = self._clock() + self._pause

    def collect(self) -> Iterable[Metric]:
        nodes = self._nodes
        yield GaugeMetricFamily(
            "samebits_ray_up",
            "1 if Ray's head answers, and 0 while it is away or starting.",
            nodes is not None,
        )
        if nodes is not None:
            yield GaugeMetricFamily("samebits_ray_nodes", "Nodes that Ray holds alive.", nodes)

    def _watch(self) -> None:
        while not self._over.is_set():
            try:
                self.tick()
            except Exception:
                log.exception("the thread for Ray met a fault")
                self._over.wait(_LONGEST_PAUSE_SECONDS)
            self._over.wait(TICK_SECONDS)

    def _up(self, nodes: int) -> None:
        before, self._nodes, self._last_error = self._nodes, nodes, ""
        if before is None:
            self._up_since = self._clock()
            self._on_change(True)
            log.info("Ray is ready (nodes: %d)", nodes)
        elif before != nodes:
            log.info("Ray's nodes went from %d to %d", before, nodes)
        if self._clock() - self._up_since >= _STEADY_SECONDS:
            self._pause = 0.0

    def _down(self, reason: str) -> None:
        before, self._nodes = self._nodes, None
        if before is not None:
            self._on_change(False)
        if reason != self._last_error and not self._over.is_set():
            log.error("%s (samebits keeps trying)", reason)
        self._last_error = reason
