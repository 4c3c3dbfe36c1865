"""Prometheus metrics, made from the store at each scrape: a restart changes none of them."""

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
from samebits.records import ConfigSummary, Device, Kind, Schedule, Severity, State, Status, Sweep
from samebits_daemon.model.flags import spell
from samebits_daemon.server.deadlines import deadline
from samebits_daemon.server.device_metrics import Swept, add_devices
from samebits_daemon.server.gauges import Gauges
from samebits_daemon.store import Store
from samebits_daemon.store.totals import DeviceCounts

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
        self._counting = threading.Lock()  # side by side, counts fight over the interpreter
        self._kept = _Kept()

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
                _add_sweep(gauges, sweep, self._new_findings(sweep))
            _add_configs(gauges, oldest_first)
            add_devices(gauges, self._swept(oldest_first), self._suspects())
            self._kept.forget_unused()
        return gauges.families.values()

    def _newest(self, names: set[str], states: Iterable[State]) -> dict[str, Sweep]:
        newest = self._store.newest_sweeps(states)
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
        first_seen = self._kept.get(("seen", name), partial(datetime.now, UTC))
        fired_until = self._store.schedule_memory(name).fired_until or first_seen
        unjudged = self._store.sweep_following(name, judged.id if judged else "")
        if (moment := deadline(schedule, fired_until, judged, unjudged)) is not None:
            gauges.add("sweep_deadline_timestamp_seconds", moment.timestamp(), schedule=name)

    def _new_findings(self, sweep: Sweep) -> Counter[tuple[str, Kind, Severity]]:
        now = datetime.now(UTC)
        in_force = tuple(each.id for each in self._store.list_waivers() if each.expires_at > now)
        count = partial(self._store.count_new_findings, sweep.id)
        return self._kept.get(("new", sweep.id, in_force), count)

    def _devices(self, sweep_id: str) -> list[Device]:
        try:
            return self._kept.get(("devices", sweep_id), lambda: self._store.list_devices(sweep_id))
        except NotFoundError:  # deleted a moment ago
            return []

    def _suspects(self) -> dict[str, Device | None]:
        standing = self._store.list_suspects()
        findings = self._store.with_waivers(each.finding for each in standing)
        accused_in = {
            each.device: each.sweep
            for each, finding in zip(standing, findings, strict=True)
            if not finding.waiver
        }
        described = {
            device.id: device
            for sweep_id in set(accused_in.values())
            for device in self._devices(sweep_id)
            if accused_in.get(device.id) == sweep_id
        }
        return {device_id: described.get(device_id) for device_id in accused_in}

    def _swept(self, sweeps: Sequence[Sweep]) -> list[Swept]:
        """A very large sweep is counted over several scrapes, none of which waits for long."""
        counting = [
            self._kept.get(("counts", sweep.id), partial(self._start_counting, sweep.id))
            for sweep in sweeps
        ]
        # Only at first: every later scrape would be as slow.
        until = max((started for started, _ in counting), default=0.0) + _COUNTING_SECONDS
        wait([counts for _, counts in counting], max(until - time.monotonic(), 0.0))
        swept = []
        for sweep, (_, counts) in zip(sweeps, counting, strict=True):
            done = counts.done()
            if done and counts.exception():
                self._kept.forget(("counts", sweep.id))  # the next scrape tries again
            swept.append(Swept(sweep, self._devices(sweep.id), counts.result() if done else None))
        return swept

    def _start_counting(self, sweep_id: str) -> tuple[float, Future[DeviceCounts]]:
        counts: Future[DeviceCounts] = Future()

        def count() -> None:
            try:
                with self._counting:
                    counts.set_result(self._store.count_by_device(sweep_id))
            except Exception as error:
                counts.set_exception(error)

        # Not an executor's thread, which would keep the daemon from ending.
        threading.Thread(target=count, name="metrics", daemon=True).start()
        return time.monotonic(), counts


class _Kept:
    """What was worked out for one scrape, for as long as each later one asks for it."""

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


def _add_configs(gauges: Gauges, oldest_first: Sequence[Sweep]) -> None:
    configs = {config.name: config for sweep in oldest_first for config in sweep.configs}
    for config in configs.values():
        flags = {name: spell(value) for name, value in config.flags.items()}
        gauges.add("config_info", 1, config=config.name, **flags)


def _add_sweep(gauges: Gauges, sweep: Sweep, new: Counter[tuple[str, Kind, Severity]]) -> None:
    if sweep.started_at is not None:
        seconds = (_end(sweep) - sweep.started_at).total_seconds()
        gauges.add("sweep_duration_seconds", seconds, schedule=sweep.schedule)
    # One of them names the absent devices, which have a metric and an alert of their own.
    problems = max(len(sweep.problems) - bool(sweep.absent), 0)
    gauges.add("sweep_problems", problems, schedule=sweep.schedule)
    for config in sweep.configs:
        labels = {"schedule": sweep.schedule, "config": config.name}
        _add_counts(gauges, config, new, labels)
        _add_divergence(gauges, config, labels)


def _add_counts(
    gauges: Gauges,
    config: ConfigSummary,
    new: Counter[tuple[str, Kind, Severity]],
    of_config: dict[str, str],
) -> None:
    """Zeros included: a series that is absent cannot be seen to rise."""
    found = {(count.kind, count.severity): count.count for count in config.findings}
    for kind in Kind:
        for severity in Severity:
            labels = of_config | {"kind": kind.value, "severity": severity.value}
            gauges.add("findings", found.get((kind, severity), 0), **labels)
            gauges.add("new_findings", new[config.name, kind, severity], **labels)
    for status in Status:
        count = getattr(config.coverage, status)
        gauges.add("observations", count, **of_config, status=status.value)


def _add_divergence(gauges: Gauges, config: ConfigSummary, of_config: dict[str, str]) -> None:
    # Where nothing was compared, a value would claim agreement.
    groups = [group.devices for group in config.agreement if group.compared]
    if sum(map(len, groups)) > 1:
        gauges.add("agreement_groups", len(groups), **of_config)
    for seen in config.divergence:
        labels = of_config | {"vendor": seen.vendor}
        if seen.runs_compared:
            gauges.add("run_divergence_ratio", seen.runs_differed / seen.runs_compared, **labels)
        if seen.devices_compared:
            ratio = seen.devices_differed / seen.devices_compared
            gauges.add("device_divergence_ratio", ratio, **labels)
        for dtype, units in seen.max_error_units.items():
            gauges.add("max_error_units", units, **labels, dtype=dtype)
        for dtype, tolerance in seen.nondet_tol.items():
            gauges.add("nondet_tol", tolerance, **labels, dtype=dtype)
