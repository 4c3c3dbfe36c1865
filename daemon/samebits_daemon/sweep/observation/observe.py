"""Runs every check of every case on every device, and records the observations."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import repeat
from typing import cast

from samebits.records import Check, Device, Status
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.messages import Observe, Ran, Tasks
from samebits_daemon.model.cases import Case
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.flags.values import Flags, effective
from samebits_daemon.store import Store
from samebits_daemon.sweep.observation.recorder import ObservationWriter, Recorded
from samebits_daemon.sweep.progress import Progress

Planned = Sequence[tuple[Case, Check]]

_MIN_CHECKS_PER_RUNNER = 100  # the fewest checks that justify the start-up time of another runner
_joined = lru_cache(1 << 14)(Runs.then)  # devices that agree have equal runs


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
    for _, earlier in store.evidence.observations_by_case(sweep.id) if resumed else ():
        earlier = [each for each in earlier if (each.case, each.check) in places]
        recorded.add(earlier)
        statuses.update(each.status for each in earlier)
        for each in earlier:
            done[each.device, each.config][places[each.case, each.check]] = True
    recorded.seconds.clear()  # those were spent earlier
    progress.change(
        phase="running",
        steps_done=statuses.total() * processes,
        steps_total=len(planned) * len(done) * processes,
        coverage=replace(sweep.coverage, **{status.value: statuses[status] for status in Status}),
    )

    recorder = ObservationWriter(store, progress, recorded)

    @lru_cache(16)
    def divided(had: bytes, count: int) -> list[ObservationPlan]:
        left = [each for each, has in zip(planned, had, strict=True) if not has]
        return [
            ObservationPlan(left[n::count], sweep.request.repeats, processes) for n in range(count)
        ]

    def observe_share(device: Device, config: Config, share: ObservationPlan) -> None:
        on_read_back = partial(recorder.note_flags, device.id, config.name)
        try:
            for made in observe(dispatcher, device, config, share, on_read_back):
                recorder.add(*made)
        except BaseException as error:
            progress.abort(error)  # stop the other devices too
            raise

    def observe_device(device: Device) -> None:
        threads = max(int(effective(config.flags, device)["threads"]) for config in configs)
        runners = dispatcher.cpu_runners(device, threads) if device.vendor == "cpu" else 1
        count = max(1, min(runners // len(configs), len(planned) // _MIN_CHECKS_PER_RUNNER))
        shares = [
            partial(observe_share, device, config, share)
            for config in configs
            for share in divided(bytes(done[device.id, config.name]), count)
        ]
        recorded.runners[device.id] = min(runners, len(shares))
        upcoming = [(config.flags, number) for config in configs for number in range(processes)]
        with dispatcher.expecting(device, upcoming if runners == 1 else ()):
            _run_in_threads(shares, runners)

    _run_in_threads([partial(observe_device, device) for device in devices], len(devices))
    return recorded


def _run_in_threads(actions: Sequence[Callable[[], None]], most: int) -> None:
    """Unlike `parallel_map`, wait after a failure too, so that no thread outlives the sweep."""
    if most == 1:
        for action in actions:
            action()
        return
    with ThreadPoolExecutor(most, thread_name_prefix="device") as pool:
        list(pool.map(lambda action: action(), actions))


class ObservationPlan:
    """The checks to observe. Devices with the same checks left share one list of tasks."""

    def __init__(self, planned: Planned, repeats: int, processes: int) -> None:
        self.processes = processes
        self.unfrozen = [(case, check) for case, check in planned if case.status is not Status.OK]
        self._frozen = [(case, check) for case, check in planned if case.status is Status.OK]
        self._repeats = repeats
        self.tasks = lru_cache(16)(self._tasks)

    def _tasks(self, first: bool, ended: frozenset[tuple[str, Check]]) -> Sequence[Observe]:
        left = (each for each in self._frozen if (each[0].id, each[1]) not in ended)
        return cast(Sequence[Observe], Tasks(Observe(*each, self._repeats, first) for each in left))


def observe(
    dispatcher: TaskDispatcher,
    device: Device,
    config: Config,
    plan: ObservationPlan,
    on_read_back: Callable[[Flags], None] = lambda _: None,
) -> Iterator[tuple[int, list[Observed]]]:
    """Yield (steps done, finished observations). An observation ends at its first failure."""
    ok, name, device_id = Status.OK, config.name, device.id
    if unfrozen := [
        Observed(
            case=c.id, check=check, config=name, device=device_id, status=c.status, reason=c.reason
        )
        for c, check in plan.unfrozen
    ]:
        yield len(unfrozen) * plan.processes, unfrozen

    ended_early: set[tuple[str, Check]] = set()
    so_far: Iterator[tuple[Runs | None, float]] = repeat((None, 0.0))  # for each task
    for process in range(plan.processes):
        tasks, carried = plan.tasks(process == 0, frozenset(ended_early)), []
        later = plan.processes - process - 1
        for batch in dispatcher.batches(device, config.flags, tasks, on_read_back, process=process):
            ended = []
            for (task, result), (earlier, seconds) in zip(batch, so_far, strict=False):
                new = result.answer.runs if type(result.answer) is Ran else Runs()
                runs = new if earlier is None else _joined(earlier, new)
                if later and result.status is ok:
                    carried.append((runs, seconds + result.seconds))
                    continue
                if later:
                    ended_early.add((task.case.id, task.check))
                ended.append(
                    Observed(
                        case=task.case.id,
                        check=task.check,
                        config=name,
                        device=device_id,
                        status=result.status,
                        reason=result.reason or (_not_run(new) if new.skipped else ""),
                        seconds=seconds + result.seconds,
                        runs=runs,
                    )
                )
            yield len(batch) + later * len(ended), ended
        so_far = iter(carried)


def _not_run(runs: Runs) -> str:
    return "; ".join(f"{name} could not run: {why}" for name, why in runs.skipped)
