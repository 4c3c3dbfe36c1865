"""`--soak`: after the usual runs, every device keeps repeating its steady checks for a set time.

The runner compares the repeats on its device. They are added to the check's observation, so the
judge treats a rare wrong result like any other.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from msgspec import structs

from samebits.records import Device, Soak, Status
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.device_ids import hardware_id
from samebits_daemon.dispatch.routines import Routine, run_together
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.messages import Observe, Ran, Result
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import CHECKS, Sort
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.names import count
from samebits_daemon.store import Store
from samebits_daemon.sweep.progress import Progress

clock = time.monotonic

_PROCESS_SECONDS, _TASK_SECONDS = 300.0, 1.0  # the most that each should take
_LEAST_SECONDS = 0.001  # each check gets a turn, even if starting processes has used up the time
_MOST_TASKS = 5_000  # for one process, unless it has more checks than that
_MOST_REPEATS = 100_000  # in one task
_MOST_RESULTS = 8  # a check that has given this many has shown enough, and each one is stored


@dataclass
class _Check:
    case: Case
    observed: Observed
    seconds: float  # for one run. The first guess includes the warm-up, and so is too long.
    has_failed: bool = False

    @property
    def goes_on(self) -> bool:
        return not self.has_failed and len(self.observed.runs.digests) < _MOST_RESULTS


@dataclass
class _Lane:
    """What one runner process repeats."""

    device: Device
    config: Config
    checks: list[_Check]


class Soaker:
    def __init__(self, store: Store, dispatcher: TaskDispatcher, progress: Progress) -> None:
        self._store, self._dispatcher, self._progress = store, dispatcher, progress
        self._request = progress.sweep.request
        self._seconds = self._request.soak_seconds or 0.0
        self._totals = {each.device: each for each in progress.sweep.soak}  # of a resumed sweep
        self._lock = threading.Lock()
        self._deadline = clock() + self._seconds

    def run(self, devices: Sequence[Device], configs: Sequence[Config]) -> None:
        """All devices run at once. Configs, and installs of torch on one device, take turns."""
        self._progress.begin("soaking", math.ceil(self._seconds))
        lanes = {(d.id, c.name): _Lane(d, c, []) for d in devices for c in configs}
        for case, observations in self._store.evidence.observations_by_case(
            self._progress.sweep.id
        ):
            for each in filter(_is_steady, observations):
                seconds = each.seconds / each.runs.count
                lanes[each.device, each.config].checks.append(_Check(case, each, seconds))
        by_hardware = defaultdict(list)
        for lane in lanes.values():
            by_hardware[hardware_id(lane.device)].append(lane)
        routines = list(map(self._soak_hardware, by_hardware.values()))
        run_together(routines, self._progress.stopped, self._progress.abort)
        idle = [each.id for each in devices if each.id not in self._totals]
        self._progress.add(problems=map(_nothing_ran, [] if self._progress.stopped() else idle))

    def _soak_hardware(self, lanes: list[_Lane]) -> Routine:
        while clock() < self._deadline and not self._progress.stopped():
            if not (lanes := [each for each in lanes if any(c.goes_on for c in each.checks)]):
                return
            for done, lane in enumerate(lanes):
                share = max((self._deadline - clock()) / (len(lanes) - done), _LEAST_SECONDS)
                yield from self._in_one_process(lane, min(share, _PROCESS_SECONDS))

    def _in_one_process(self, lane: _Lane, seconds: float) -> Routine:
        """Each check gets the same time. The next process goes on where this one stopped."""
        checks = [each for each in lane.checks if each.goes_on]
        each_gets = min(seconds / len(checks) / 2, _TASK_SECONDS, self._request.timeout_seconds / 8)
        tasks = [
            Observe(each.case, each.observed.check, _repeats(each, each_gets), first=False)
            for each in checks
        ]
        passes = max(1, min(math.ceil(seconds / len(tasks) / each_gets), _MOST_TASKS // len(tasks)))
        until, order, done = clock() + seconds, cycle(checks), 0
        for step in self._dispatcher.steps(lane.device, lane.config.flags, tasks * passes):
            if not isinstance(step, Answers):
                yield step
                continue
            self._progress.raise_if_interrupted()
            for result, check in zip(step.batch().results, order, strict=False):
                self._add(lane.device, check, result)
            done += len(step.results)
            self._show_time()
            all_had_a_turn = all(each.observed.runs.soaked for each in checks)
            if (clock() >= until and all_had_a_turn) or not all(each.goes_on for each in checks):
                break  # which ends the runner
            yield None
        lane.checks = checks[done % len(checks) :] + checks[: done % len(checks)]
        self._store.evidence.add_observations(
            self._progress.sweep.id, [each.observed for each in checks[:done]]
        )
        with self._lock:
            self._progress.change(soak=tuple(map(self._totals.__getitem__, sorted(self._totals))))

    def _add(self, device: Device, check: _Check, result: Result) -> None:
        if not check.goes_on:
            return
        observed = check.observed
        if result.status is not Status.OK or not isinstance(result.answer, Ran):
            check.has_failed = True
            if not self._progress.stopped():
                self._progress.add(problems=[_failure(device, check, result)])
            return
        runs = structs.replace(result.answer.runs, soaked=result.answer.runs.count)
        check.seconds = result.seconds / runs.count
        check.observed = structs.replace(
            observed, runs=observed.runs.then(runs), seconds=observed.seconds + result.seconds
        )
        clean = runs.by_digest.get(observed.runs.digests[0], 0)
        with self._lock:
            total = self._totals.get(device.id, Soak(device=device.id))
            self._totals[device.id] = replace(
                total,
                repeats=total.repeats + runs.count,
                clean=total.clean + clean,
                seconds=total.seconds + result.seconds,
            )

    def _show_time(self) -> None:
        with self._lock:
            passed = int(self._seconds - max(self._deadline - clock(), 0))
            self._progress.advance(max(passed - self._progress.sweep.steps_done, 0))


def _is_steady(observed: Observed) -> bool:
    repeats = CHECKS[observed.check].sort is Sort.REPEATS
    return repeats and observed.status is Status.OK and observed.runs.steady


def _repeats(check: _Check, seconds: float) -> int:
    return max(1, min(int(seconds / max(check.seconds, 1e-6)), _MOST_REPEATS))


def _failure(device: Device, check: _Check, result: Result) -> str:
    if result.status is Status.LOST:
        return f"The soak ended early on {device.id}: {result.reason}."
    what = f"{check.case.workload} ({check.observed.check}, {check.case.dtype})"
    after = count(check.observed.runs.count, "run")
    return (
        f"In the soak, {what} ended as {result.status} on {device.id} after {after}: "
        f"{result.reason}."
    )


def _nothing_ran(device: str) -> str:
    return f"The soak repeated nothing on {device}: it needs a steady forward or backward check."
