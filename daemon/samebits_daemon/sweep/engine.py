"""Runs one sweep: probe, freeze, run, judge."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing

from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError
from samebits.records import ConfigSummary, Coverage, State, Sweep
from samebits_daemon.dispatch.fleet import Fleet, Inventory
from samebits_daemon.judge.docket import Setting
from samebits_daemon.judge.tally import Tally
from samebits_daemon.judge.verdict import GRADCHECKS
from samebits_daemon.model.configs import Config
from samebits_daemon.model.names import listed
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.absence import roll_call
from samebits_daemon.sweep.cases import find_cases, left_out
from samebits_daemon.sweep.comparing import against_baseline
from samebits_daemon.sweep.comparison import Comparison
from samebits_daemon.sweep.courier import CANCELLED, Courier
from samebits_daemon.sweep.distances import Distances
from samebits_daemon.sweep.judging import Judging
from samebits_daemon.sweep.lifecycle import break_off, finish, now
from samebits_daemon.sweep.news import News
from samebits_daemon.sweep.observing import Planned, Recorded, observe_all
from samebits_daemon.sweep.progress import Progress
from samebits_daemon.sweep.references import References
from samebits_daemon.sweep.selection import Selection, default_configs, idle_flags, select

log = logging.getLogger(__name__)


def run_sweep(
    store: Store,
    fleet: Fleet,
    sweep_id: str,
    *,
    stop: threading.Event | None = None,
    on_change: Callable[[Sweep], None] | None = None,
) -> Sweep:
    """Take a queued sweep to a finished state. `on_change` is called from any thread."""
    on_change = on_change or (lambda _: None)
    progress = Progress(store, store.get_sweep(sweep_id), stop or threading.Event(), on_change)
    try:
        plan = store.get_plan(sweep_id)
        with closing(Courier(fleet, store.tensors, plan, progress)) as courier:
            sweep = _run(store, fleet, plan, courier, progress)
    except InvalidRequestError as error:
        sweep = break_off(store, progress.sweep, str(error), State.REJECTED)
    except (SamebitsError, OSError) as error:
        cancelled = store.cancel_requested(sweep_id) or (stop is not None and stop.is_set())
        why, state = (CANCELLED, State.CANCELLED) if cancelled else (str(error), State.FAILED)
        sweep = break_off(store, progress.sweep, why, state)
    except Exception as error:
        log.exception("sweep %s failed", sweep_id)
        sweep = break_off(store, progress.sweep, f"a fault in samebits: {error!r}")
    on_change(sweep)
    return sweep


def _run(store: Store, fleet: Fleet, plan: Plan, courier: Courier, progress: Progress) -> Sweep:
    request = plan.request
    progress.change(state=State.RUNNING, started_at=now(), phase="probing")
    inventory = _discover(fleet, progress)
    asked = roll_call(store, progress, inventory)
    selection = select(inventory, asked, _last_reference(store, progress.sweep))
    devices = selection.devices
    configs = plan.configs or default_configs(devices)
    store.set_devices(progress.sweep.id, devices)
    progress.add(
        problems=selection.problems, notes=[*inventory.notes, *idle_flags(configs, devices)]
    )
    progress.change(
        reference_device=devices[0].id,
        configs=tuple(ConfigSummary(name=config.name, flags=config.flags) for config in configs),
    )

    cases = find_cases(store, courier, plan, selection.cpus[0], lambda n: progress.add(notes=[n]))
    planned = [(case, check) for case in cases for check in case.checks(request.checks)]
    if not planned:
        raise InvalidRequestError(
            f"nothing to run: no selected workload takes {listed(request.checks, 6)}. "
            "The gradient checks need an output that depends on an input with requires_grad=True; "
            "transforms and variants need a workload that draws no random numbers"
        )
    progress.add(notes=left_out(cases, request.checks))
    cases = list({case.id: case for case, _ in planned}.values())
    store.set_cases(progress.sweep.id, cases)
    progress.change(
        coverage=Coverage(
            workloads=len({(case.suite, case.workload) for case in cases}),
            cases=len(cases),
            planned=len(planned) * len(devices) * len(configs),
        )
    )

    recorded = observe_all(store, courier, progress, planned, devices, configs)
    if recorded.skipped:
        counts = ", ".join(
            f"{name} on {len(ids)}" for name, ids in sorted(recorded.skipped.items())
        )
        note = f"Some forms could not run on some cases: {counts}. Each observation says why."
        progress.add(notes=[note])
    sweep, comparison = _judge(store, courier, progress, planned, selection, configs, recorded)
    news = News(store, sweep, comparison)
    news.mark()
    if progress.stopped():
        return finish(store, sweep, State.CANCELLED)
    sweep = finish(store, sweep, State.PARTIAL if sweep.coverage.lost else State.COMPLETE)
    news.remember()
    return sweep


def _judge(
    store: Store,
    courier: Courier,
    progress: Progress,
    planned: Planned,
    selection: Selection,
    configs: Sequence[Config],
    recorded: Recorded,
) -> tuple[Sweep, Comparison | None]:
    references = References(store, courier, selection.cpus)
    made = references.for_all(
        [
            (case, check)
            for case, check in planned
            if check not in GRADCHECKS and not case.random and (case.id, check) in recorded.ran
        ]
    )
    distances = Distances(store)
    setting = Setting(
        devices={device.id: device for device in selection.devices},
        configs={config.name: config.flags for config in configs},
        read_back=recorded.read_back,
        reference_torch=selection.cpus[0].torch,
        limit=progress.sweep.request.rounding_limit,
        limit_16bit=progress.sweep.request.rounding_limit_16bit,
        distance=distances.between,
    )
    tally = Tally(selection.devices, progress.sweep.reference_device)
    Judging(store, progress, references, tally).run(setting, made, len(planned))
    distances.save()
    comparison = against_baseline(store, progress, references, tally)
    progress.add(problems=references.problems())
    if idle := tally.without_evidence():
        progress.add(problems=[f"No observation was ok on {listed(idle)}."])
    return tally.onto(progress.sweep), comparison


def _discover(fleet: Fleet, progress: Progress) -> Inventory:
    """In a thread, since starting Ray or probing a node may outlast the user's patience."""
    found: Future[Inventory] = Future()

    def discover() -> None:
        try:
            found.set_result(fleet.discover())
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=discover, name="discover", daemon=True).start()
    while not wait([found], timeout=0.1).done:
        if progress.stopped():
            raise UnavailableError(CANCELLED)
    return found.result()


def _last_reference(store: Store, sweep: Sweep) -> str:
    finished = store.newest_sweeps((State.COMPLETE, State.PARTIAL))
    return next((each.reference_device for each in finished if each.schedule == sweep.schedule), "")
