"""Metrics about the daemon itself. They are served even if the store is slow or down."""

import math
import platform
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from samebits.errors import SamebitsError
from samebits_daemon.store import Store

_FRESH_SECONDS = 60.0  # measuring the store looks at every tensor's file
_WAIT_SECONDS = 0.5


class DaemonCollector(Collector):
    """`sweeps` returns the number of queued and running sweeps, by state."""

    def __init__(
        self,
        store: Store,
        sweeps: Callable[[], Mapping[str, int]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._sweeps, self._clock = store, sweeps, clock
        self._process = ProcessCollector(registry=None)
        self._build = {"version": version("samebits"), "python": platform.python_version()}
        self._build |= {"ray": version("ray"), "grpc": version("grpcio")}
        self._sizes: Mapping[str, int] = {}
        self._measured_at = -math.inf
        self._measuring = threading.Lock()

    def describe(self) -> Iterable[Metric]:
        """Defined so that registering the collector does not measure the store."""
        return self._families({})

    def collect(self) -> Iterable[Metric]:
        if self._clock() - self._measured_at >= _FRESH_SECONDS and self._measuring.acquire(False):
            thread = threading.Thread(target=self._measure, name="store size", daemon=True)
            thread.start()
            thread.join(_WAIT_SECONDS)
        return self._families(self._sizes)

    def _families(self, sizes: Mapping[str, int]) -> Iterable[Metric]:
        yield InfoMetricFamily("samebits_build", "The versions that the daemon runs.", self._build)
        yield from self._process.collect()
        yield _gauge("sweeps", "Sweeps that the daemon holds.", "state", self._sweeps())
        yield _gauge("store_size_bytes", "The store's size, by part.", "part", sizes)
        with suppress(OSError):
            free = shutil.disk_usage(self._store.home).free
            yield GaugeMetricFamily("samebits_home_free_bytes", "Room on the home's disk.", free)

    def _measure(self) -> None:
        try:
            self._sizes, self._measured_at = self._store.sizes(), self._clock()
        except SamebitsError:
            self._sizes = {}
        finally:
            self._measuring.release()


def _gauge(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"samebits_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
