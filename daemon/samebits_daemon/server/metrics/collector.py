"""Prometheus metrics, read from the store at each scrape, so that a restart changes none."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar, cast

from prometheus_client import Metric
from prometheus_client.registry import Collector

from samebits.errors import NotFoundError
from samebits.records import Device, Kind, Schedule, Severity, State, Sweep
from samebits_daemon.model.suspects import peer_key
from samebits_daemon.server.metrics.devices import DeviceSweep, device_gauges
from samebits_daemon.server.metrics.gauges import Gauges
from samebits_daemon.server.metrics.sweeps import add_configs, add_new_findings, add_sweep
from samebits_daemon.server.scheduling.staleness import deadline
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.totals import DeviceCounts

T = TypeVar("T")

# A cancelled, rejected or failed sweep says too little to replace the one before it.
_JUDGED = (State.COMPLETE, State.PARTIAL)
_FAILED = (State.FAILED, State.REJECTED)
# Prometheus gives up on a scrape after ten seconds, and its alerts then resolve.
_COUNTING_SECONDS = 3.0


class StoreCollector(Collector):
    """Describes adhoc sweeps, and those of the schedules that are in the settings now."""

    def __init__(self, store: Store, schedules: Callable[[], Sequence[Schedule]] = tuple) -> None:
        self._store = store
        self._schedules = schedules
        self._one_at_a_time = threading.Lock()
        self._counting = threading.Lock()  # parallel counts would only compete for the GIL
        self._cache = _ScrapeCache()

    def describe(self) -> Iterable[Metric]:
        return Gauges().families.values()

    def collect(self) -> Iterable[Metric]:
        gauges = Gauges()
        with self._one_at_a_time:
            schedules = self._schedules()
            names = {"adhoc", *(schedule.name for schedule in schedules)}
            judged = self._newest(names, _JUDGED)
            self._add_outcomes(gauges, names)
            for schedule in schedules:
                self._add_schedule(gauges, schedule, judged.get(schedule.name))
            # Where two schedules describe one config or device, the newer is right.
            oldest_first = sorted(judged.values(), key=_end)
            for sweep in oldest_first:
                add_sweep(gauges, sweep)
                self._add_new_findings(gauges, sweep)
            add_configs(gauges, oldest_first)
            # Include sweeps that failed because all their devices were absent.
            attempts = self._newest(names, _JUDGED + _FAILED).values()
            all_absent = [each for each in attempts if each.absent and not each.coverage.planned]
            described = {each.id: each for each in (*oldest_first, *all_absent)}
            self._add_devices(gauges, sorted(described.values(), key=_end))
            self._cache.forget_unused()
        return gauges.families.values()

    def _newest(self, names: set[str], states: Iterable[State]) -> dict[str, Sweep]:
        newest = self._store.sweeps.newest_sweeps(states)
        return {sweep.schedule: sweep for sweep in newest if sweep.schedule in names}

    def _add_outcomes(self, gauges: Gauges, names: set[str]) -> None:
        for name, sweep in self._newest(names, (State.COMPLETE,)).items():
            finished = _end(sweep).timestamp()
            gauges.add("sweep_last_success_timestamp_seconds", finished, schedule=name)
        for name, sweep in self._newest(names, _JUDGED + _FAILED).items():
            gauges.add("sweep_failed", sweep.state in _FAILED, schedule=name)

    def _add_schedule(self, gauges: Gauges, schedule: Schedule, judged: Sweep | None) -> None:
        name = schedule.name
        gauges.add(
            "schedule_info", 1, schedule=name, cron=schedule.cron, timezone=schedule.timezone
        )
        first_seen = self._cache.get(("seen", name), partial(datetime.now, UTC))
        fired_until = self._store.schedules.schedule_state(name).fired_until or first_seen
        unjudged = self._store.totals.sweep_following(name, judged.id if judged else "")
        if (moment := deadline(schedule, fired_until, judged, unjudged)) is not None:
            gauges.add("sweep_deadline_timestamp_seconds", moment.timestamp(), schedule=name)

    def _add_new_findings(self, gauges: Gauges, sweep: Sweep) -> None:
        now = datetime.now(UTC)
        in_force = tuple(
            each.id for each in self._store.waivers.list_waivers() if each.expires_at > now
        )
        new, between_peers = self._cache.get(
            ("new", sweep.id, in_force),
            lambda: (
                self._store.findings.count_new_findings(sweep.id),
                self._peer_mismatches(sweep),
            ),
        )
        add_new_findings(gauges, sweep, new, between_peers)

    def _peer_mismatches(self, sweep: Sweep) -> Counter[Severity]:
        """Count new mismatches between peers, which otherwise look like those that TF32 causes."""
        groups = {each.id: peer_key(each) for each in self._devices(sweep.id)}

        def between_peers(devices: Sequence[str]) -> bool:
            group = groups.get(devices[0], devices[0])
            # The device that the others were compared with comes last, and usually settles it.
            return all(groups.get(each, each) == group for each in reversed(devices))

        return Counter(
            each.severity
            for each in self._store.findings.list_findings(sweep.id, kinds=[Kind.DEVICE_MISMATCH])
            if each.new and between_peers(each.devices)
        )

    def _add_devices(self, gauges: Gauges, oldest_first: Sequence[Sweep]) -> None:
        swept, suspects = self._swept(oldest_first), self._suspects()
        counted = tuple((each.sweep.id, each.counts is not None) for each in swept)
        key = ("by device", counted, frozenset(suspects))
        gauges.extend(self._cache.get(key, partial(device_gauges, swept, suspects)))

    def _devices(self, sweep_id: str) -> list[Device]:
        try:
            return self._cache.get(
                ("devices", sweep_id), lambda: self._store.sweeps.list_devices(sweep_id)
            )
        except NotFoundError:  # deleted a moment ago
            return []

    def _suspects(self) -> dict[str, Device | None]:
        suspects = self._store.suspects.list_suspects()
        findings = self._store.waivers.with_waivers(each.finding for each in suspects)
        found_in = {
            each.device: each.sweep
            for each, finding in zip(suspects, findings, strict=True)
            if not finding.waiver
        }
        described = {
            device.id: device
            for sweep_id in set(found_in.values())
            for device in self._devices(sweep_id)
            if found_in.get(device.id) == sweep_id
        }
        return {device_id: described.get(device_id) for device_id in found_in}

    def _swept(self, sweeps: Sequence[Sweep]) -> list[DeviceSweep]:
        """Count in the background, so that a very large sweep does not make a scrape time out."""
        counting = [
            self._cache.get(("counts", sweep.id), partial(self._start_counting, sweep.id))
            for sweep in sweeps
        ]
        # Wait only just after a count starts, or every later scrape would be slow too.
        until = max((started for started, _ in counting), default=0.0) + _COUNTING_SECONDS
        wait([counts for _, counts in counting], max(until - time.monotonic(), 0.0))
        swept = []
        for sweep, (_, counts) in zip(sweeps, counting, strict=True):
            done = counts.done()
            if done and counts.exception():
                self._cache.forget(("counts", sweep.id))  # the next scrape tries again
            swept.append(
                DeviceSweep(sweep, self._devices(sweep.id), counts.result() if done else None)
            )
        return swept

    def _start_counting(self, sweep_id: str) -> tuple[float, Future[DeviceCounts]]:
        counts: Future[DeviceCounts] = Future()

        def count() -> None:
            try:
                with self._counting:
                    counts.set_result(self._store.totals.count_by_device(sweep_id))
            except Exception as error:
                counts.set_exception(error)

        # Not an executor's thread, which would keep the daemon from ending.
        threading.Thread(target=count, name="metrics", daemon=True).start()
        return time.monotonic(), counts


class _ScrapeCache:
    """A cache that drops each value after the first scrape that does not use it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._used: set[Hashable] = set()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._values:
            self._values[key] = make()
        self._used.add(key)
        return cast(T, self._values[key])

    def forget(self, key: Hashable) -> None:
        del self._values[key]

    def forget_unused(self) -> None:
        self._values = {key: value for key, value in self._values.items() if key in self._used}
        self._used = set()


def _end(sweep: Sweep) -> datetime:
    return sweep.finished_at or sweep.created_at
