"""Runs every check of every case on every device, and records the observations."""

from array import array
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import compress, repeat
from operator import add

from samebits.records import Check, Device, Status
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.routines import Pending, Routine, pause, run_together
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.messages import Observe, Ran, Result, Tasks
from samebits_daemon.model.cases import Case
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.flags.values import Flags, effective
from samebits_daemon.model.outcomes import Block, Outcome
from samebits_daemon.store import Store
from samebits_daemon.sweep.observation.recorder import ObservationWriter, Recorded
from samebits_daemon.sweep.progress import Progress

Planned = Sequence[tuple[Case, Check]]

_MIN_CHECKS_PER_RUNNER = 100  # the fewest checks that justify the start-up time of another runner
_OK, _NO_RUNS = Status.OK, Runs()


def observe_all(
    store: Store,
    dispatcher: TaskDispatcher,
    progress: Progress,
    planned: Planned,
    devices: Sequence[Device],
    configs: Sequence[Config],
    *,
    resumed: bool,
) -> Recorded:
    """Run the checks on all devices in parallel, skipping those that are recorded already.

    A card runs one config at a time. A CPU runs as many as its node can hold, and if there is room
    left it splits each config's cases among several runners.
    """
    sweep = progress.sweep
    recorded = Recorded(read_back=store.baselines.flags_read_back(sweep.id))
    processes = sweep.request.processes
    # One byte for each planned check, device and config, since there may be many millions.
    done = {(d.id, c.name): bytearray(len(planned)) for d in devices for c in configs}
    places = {(case.id, check): place for place, (case, check) in enumerate(planned)}
    statuses: Counter[Status] = Counter()
    for case, checks in store.evidence.checks_by_case(sweep.id) if resumed else ():
        for check, earlier in checks.items():
            if (place := places.get((case.id, check))) is not None:
                found = list(map(earlier.outcomes.get, earlier.numbers))
                statuses += recorded.note(Counter(filter(None, found)))
                for lane in compress(earlier.lanes, found):
                    done[lane][place] = True
    progress.change(
        phase="running",
        steps_done=statuses.total() * processes,
        steps_total=len(planned) * len(done) * processes,
        coverage=replace(sweep.coverage, **{status.value: statuses[status] for status in Status}),
    )

    @cache
    def divided(had: bytes, count: int) -> list[ObservationPlan]:
        left = [each for each, has in zip(planned, had, strict=True) if not has]
        return [
            ObservationPlan(left[n::count], sweep.request.repeats, processes) for n in range(count)
        ]

    def in_turn(
        device: Device, shares: Iterator[_Share], upcoming: Sequence[tuple[Flags, int]]
    ) -> Routine:
        with dispatcher.expecting(device, upcoming):
            for config, share in shares:
                on_read_back = partial(recorder.note_flags, device.id, config.name)
                with closing(_steps(dispatcher, device, config, share, on_read_back)) as steps:
                    for step in steps:
                        yield recorder.add(*step) if isinstance(step, tuple) else step

    def capacity(cpu: Device) -> int:
        threads = max(int(effective(config.flags, cpu)["threads"]) for config in configs)
        return dispatcher.cpu_runners(cpu, threads)

    def routines(device: Device, runners: int) -> list[Routine]:
        count = max(1, min(runners // len(configs), len(planned) // _MIN_CHECKS_PER_RUNNER))
        shares = [
            (config, share)
            for config in configs
            for share in divided(bytes(done[device.id, config.name]), count)
        ]
        recorded.runners[device.id] = min(runners, len(shares))
        upcoming = [(config.flags, number) for config in configs for number in range(processes)]
        untaken = iter(shares)
        return [
            in_turn(device, untaken, upcoming if runners == 1 else ())
            for _ in range(recorded.runners[device.id])
        ]

    cpus = [device for device in devices if device.vendor == "cpu"]
    capacities = dict(zip((cpu.id for cpu in cpus), parallel_map(capacity, cpus), strict=True))
    every = [each for device in devices for each in routines(device, capacities.get(device.id, 1))]
    with closing(ObservationWriter(store, progress, recorded)) as recorder:
        run_together(every, progress.stopped, progress.abort)
    progress.raise_if_interrupted()
    return recorded


class ObservationPlan:
    """The checks to observe. Devices with the same checks left share one list of tasks."""

    def __init__(self, planned: Planned, repeats: int, processes: int) -> None:
        self.processes = processes
        self.unfrozen = [
            Outcome(case.id, check, case.status, case.reason)
            for case, check in planned
            if case.status is not Status.OK
        ]
        self._frozen = [(case, check) for case, check in planned if case.status is Status.OK]
        self._repeats = repeats
        self.tasks = lru_cache(16)(self._tasks)

    @cached_property
    def unstarted(self) -> list[Outcome]:
        """For each task of the first process, an outcome with no runs."""
        return [Outcome(case.id, check, Status.OK) for case, check in self._frozen]

    def _tasks(self, first: bool, ended: frozenset[tuple[str, Check]]) -> Tasks:
        left = (each for each in self._frozen if (each[0].id, each[1]) not in ended)
        return Tasks(Observe(*each, self._repeats, first) for each in left)


_Share = tuple[Config, ObservationPlan]


def observe(
    dispatcher: TaskDispatcher,
    device: Device,
    config: Config,
    plan: ObservationPlan,
    on_read_back: Callable[[Flags], None] = lambda _: None,
) -> Iterator[tuple[int, list[Observed]]]:
    """Yield (steps done, finished observations). An observation ends at its first failure."""
    for step in _steps(dispatcher, device, config, plan, on_read_back):
        if isinstance(step, tuple):
            count, (lane, outcomes, seconds) = step
            yield count, list(map(Outcome.on, outcomes, repeat(lane), seconds))
        else:
            pause(step)


def _steps(
    dispatcher: TaskDispatcher,
    device: Device,
    config: Config,
    plan: ObservationPlan,
    on_read_back: Callable[[Flags], None],
) -> Generator[tuple[int, Block] | Pending, None, None]:
    """Like `observe`, for a routine. A fleet's millions of results pass through here."""
    lane = device.id, config.name
    if count := len(plan.unfrozen):
        yield count * plan.processes, Block(lane, plan.unfrozen, [0.0] * count)

    ended_early: set[tuple[str, Check]] = set()
    carried, carried_seconds = plan.unstarted, array("d", [0.0]) * len(plan.unstarted)
    for process in range(plan.processes):
        tasks = plan.tasks(process == 0, frozenset(ended_early))
        later = plan.processes - process - 1
        so_far, spent = iter(carried), iter(carried_seconds)  # for each task
        carried, carried_seconds = [], array("d")
        for step in dispatcher.steps(device, config.flags, tasks, on_read_back, process=process):
            if not isinstance(step, Answers):
                yield step
                continue
            outcomes = list(map(_joined, step.results, so_far))
            seconds = list(map(add, step.seconds, spent))
            if later:
                is_ok = [each.status is _OK for each in outcomes]
                carried += compress(outcomes, is_ok)
                carried_seconds.extend(compress(seconds, is_ok))
                failed = () if all(is_ok) else [not each for each in is_ok]
                outcomes, seconds = (
                    list(compress(outcomes, failed)),
                    list(compress(seconds, failed)),
                )
                ended_early.update((each.case, each.check) for each in outcomes)
            yield len(step.results) + later * len(outcomes), Block(lane, outcomes, seconds)


@lru_cache(1 << 15)  # devices that agree give equal results
def _joined(result: Result, earlier: Outcome) -> Outcome:
    new = result.answer.runs if type(result.answer) is Ran else _NO_RUNS
    runs = new if earlier.runs == _NO_RUNS else earlier.runs.then(new)
    reason = result.reason or (_not_run(new) if new.skipped else "")
    return Outcome(earlier.case, earlier.check, result.status, reason, runs)


def _not_run(runs: Runs) -> str:
    return "; ".join(f"{name} could not run: {why}" for name, why in runs.skipped)
