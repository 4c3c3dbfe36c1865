"""Runs every check of every case on every device, and records the observations."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from samebits.records import Check, Device, Status
from samebits_daemon.messages import Observe, Ran
from samebits_daemon.model.cases import Case
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.flags import Flags
from samebits_daemon.store import Store
from samebits_daemon.sweep.courier import Courier
from samebits_daemon.sweep.progress import Progress

Planned = Sequence[tuple[Case, Check]]


@dataclass
class Recorded:
    read_back: dict[tuple[str, str], Flags] = field(default_factory=dict)  # by device and config
    skipped: dict[str, dict[str, None]] = field(default_factory=dict)  # case ids, by variant
    ran: set[tuple[str, Check]] = field(default_factory=set)  # ok somewhere, by case id

    def add(self, ended: Sequence[Observed]) -> None:
        self.ran.update((o.case, o.check) for o in ended if o.status is Status.OK)
        for observed in ended:
            for name, _ in observed.runs.skipped:
                self.skipped.setdefault(name, {})[observed.case] = None


def observe_all(
    store: Store,
    courier: Courier,
    progress: Progress,
    planned: Planned,
    devices: Sequence[Device],
    configs: Sequence[Config],
    *,
    resumed: bool,
) -> Recorded:
    """Devices work side by side, each on one config at a time. What is recorded already stays."""
    sweep = progress.sweep
    recorded = Recorded(read_back=store.flags_read_back(sweep.id))
    processes = sweep.request.processes
    # For each device and config, a byte for each of `planned`: there may be many millions.
    done = {(d.id, c.name): bytearray(len(planned)) for d in devices for c in configs}
    places = {(case.id, check): place for place, (case, check) in enumerate(planned)}
    statuses: Counter[Status] = Counter()
    for _, earlier in store.observations_by_case(sweep.id) if resumed else ():
        earlier = [each for each in earlier if (each.case, each.check) in places]
        recorded.add(earlier)
        statuses.update(each.status for each in earlier)
        for each in earlier:
            done[each.device, each.config][places[each.case, each.check]] = True
    progress.change(
        phase="running",
        steps_done=statuses.total() * processes,
        steps_total=len(planned) * len(done) * processes,
        coverage=replace(sweep.coverage, **{status.value: statuses[status] for status in Status}),
    )

    def observe_config(device: Device, config: Config) -> None:
        def on_read_back(flags: Flags) -> None:
            if (device.id, config.name) not in recorded.read_back:
                recorded.read_back[device.id, config.name] = flags
                store.put_flags(sweep.id, device.id, config.name, flags)

        repeats, has = sweep.request.repeats, done[device.id, config.name]
        left = [each for each, had in zip(planned, has, strict=True) if not had]
        for steps, ended in observe(
            courier, device, config, left, repeats, processes, on_read_back
        ):
            progress.raise_if_cut_off()  # runners that a stopping daemon ends have not crashed
            store.add_observations(sweep.id, ended)
            recorded.add(ended)
            progress.advance(steps, (observed.status for observed in ended))

    def observe_device(device: Device) -> None:
        try:
            for config in configs:
                observe_config(device, config)
        except BaseException as error:
            progress.abort(error)  # or the other devices would work on for a sweep that has failed
            raise

    with ThreadPoolExecutor(len(devices), thread_name_prefix="device") as pool:
        list(pool.map(observe_device, devices))
    return recorded


def observe(
    courier: Courier,
    device: Device,
    config: Config,
    planned: Planned,
    repeats: int,
    processes: int,
    on_read_back: Callable[[Flags], None] = lambda _: None,
) -> Iterator[tuple[int, list[Observed]]]:
    """Yields the steps made and the observations ended. One that is not ok ends at once."""
    so_far = {
        (case.id, check): Observed(
            case=case.id,
            check=check,
            config=config.name,
            device=device.id,
            status=case.status,
            reason=case.reason,
        )
        for case, check in planned
    }
    unfrozen = [so_far.pop((c.id, check)) for c, check in planned if c.status is not Status.OK]
    yield len(unfrozen) * processes, unfrozen

    for process in range(processes):
        tasks = [
            Observe(case, check, repeats, first=process == 0)
            for case, check in planned
            if (case.id, check) in so_far
        ]
        for batch in courier.batches(device, config.flags, tasks, on_read_back):
            steps, ended = 0, []
            for task, result in batch:
                key = (task.case.id, task.check)
                runs = result.answer.runs if isinstance(result.answer, Ran) else Runs()
                so_far[key] = replace(
                    so_far[key],
                    status=result.status,
                    reason=result.reason or _not_run(runs),
                    seconds=so_far[key].seconds + result.seconds,
                    runs=so_far[key].runs.then(runs),
                )
                over = result.status is not Status.OK or process == processes - 1
                steps += processes - process if over else 1
                if over:
                    ended.append(so_far.pop(key))
            yield steps, ended


def _not_run(runs: Runs) -> str:
    return "; ".join(f"{name} could not run: {why}" for name, why in runs.skipped)
