"""Runs one sweep: probe, freeze, run, judge. A resumed sweep skips what it has recorded."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from samebits.errors import InvalidRequestError, LimitError, SamebitsError
from samebits.records import ConfigSummary, State, Sweep
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.dispatch.task_dispatcher import CANCELLED, TaskDispatcher
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.model.configs import Config
from samebits_daemon.model.names import listed
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.store.db.database import StoreError
from samebits_daemon.sweep.baseline.new_findings import NewFindingMarker
from samebits_daemon.sweep.baseline.service import against_baseline
from samebits_daemon.sweep.evidence.context import judge_context
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.evidence.known_references import KnownReferences
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.sweep.evidence.sweep_judge import SweepJudge
from samebits_daemon.sweep.execution.budget import Budget
from samebits_daemon.sweep.execution.case_runs import CaseRuns
from samebits_daemon.sweep.execution.resume import gone_or_changed, record_attempt, select_again
from samebits_daemon.sweep.execution.soak import Soaker
from samebits_daemon.sweep.lifecycle import break_off, finish, now, requeue
from samebits_daemon.sweep.observation.observe import Planned
from samebits_daemon.sweep.observation.recorder import Recorded
from samebits_daemon.sweep.planning.absent_devices import record_absent_devices
from samebits_daemon.sweep.planning.device_selection import (
    Selection,
    default_configs,
    ineffective_flags,
    select,
)
from samebits_daemon.sweep.planning.discovery import discover
from samebits_daemon.sweep.progress import Progress

log = logging.getLogger(__name__)

RESUMED = "The sweep was cut off, and resumed from what it had recorded."


def run_sweep(
    store: Store,
    fleet: Fleet,
    sweep_id: str,
    *,
    stop: threading.Event | None = None,
    on_change: Callable[[Sweep], None] | None = None,
    suspend: threading.Event | None = None,
    wait_for_devices_until: float = 0.0,
) -> Sweep:
    """Run a sweep until it is finished. `on_change` may be called from any thread.

    Setting `stop` cancels the sweep. A caller that can run the sweep again passes `suspend`.
    Setting that leaves the sweep queued, and if the database is unreachable the sweep is left as it
    is and StoreError is raised. The sweep waits for missing devices until the monotonic time
    `wait_for_devices_until`.
    """
    stop, on_change = stop or threading.Event(), on_change or (lambda _: None)
    if (sweep := store.sweeps.get_sweep(sweep_id)).state.finished:
        return sweep
    progress = Progress(store, sweep, stop, on_change, suspend)
    try:
        store.sweeps.keep_reserve()
        plan = record_attempt(store, sweep)
        with closing(TaskDispatcher(fleet, store.tensors, plan, progress)) as dispatcher:
            sweep = _run(store, fleet, plan, dispatcher, progress, wait_for_devices_until)
    except Exception as error:
        progress.abort(error)
        if suspend is not None and suspend.is_set():
            return requeue(store, sweep.id)
        if suspend is not None and isinstance(error, StoreError) and not error.full:
            raise
        cancelled = stop.is_set() or store.sweeps.cancel_requested(sweep.id)
        end = partial(break_off, store, progress.sweep, *_ending(store, error, cancelled))
        try:
            sweep = end()
        except StoreError as trouble:
            if not trouble.full:
                raise
            sweep = end()  # the store has now freed its disk reserve
    on_change(sweep)
    return sweep


def _ending(store: Store, error: Exception, cancelled: bool) -> tuple[str, State]:
    if isinstance(error, InvalidRequestError | LimitError):
        return str(error), State.REJECTED
    if not isinstance(error, SamebitsError | OSError):
        log.error("a sweep failed", exc_info=error)
        return f"a fault in samebits: {error!r}", State.FAILED
    if cancelled:
        return CANCELLED, State.CANCELLED
    if isinstance(error, OSError):
        return f"cannot use the store {store.home}: {error.strerror or error}", State.FAILED
    return str(error), State.FAILED


def _run(
    store: Store,
    fleet: Fleet,
    plan: Plan,
    dispatcher: TaskDispatcher,
    progress: Progress,
    until: float,
) -> Sweep:
    began, resumed = progress.sweep.started_at, bool(progress.sweep.coverage.planned)
    budget = Budget(seconds) if (seconds := plan.request.budget_seconds) else None
    if began:
        progress.add(notes=[RESUMED])
        store.sweeps.discard_verdicts(progress.sweep.id)
    progress.change(
        state=State.RUNNING, started_at=began or now(), phase="probing", steps_done=0, steps_total=0
    )
    selection = _choose(store, fleet, plan, dispatcher, progress, until)
    configs = [Config(each.name, each.flags) for each in progress.sweep.configs]
    known = KnownReferences(store, plan.suites)
    running = CaseRuns(store, known, dispatcher, progress, plan, selection, configs)
    planned, recorded = running.resume() if resumed else running.begin(budget)
    if left_out := progress.sweep.left_out:
        note = f"The budget left out cases of {listed(left_out)}. They come first next time."
        progress.add(notes=[note])
    if recorded.skipped:
        counts = ", ".join(
            f"{name} on {len(ids)}" for name, ids in sorted(recorded.skipped.items())
        )
        note = f"Some forms could not run on some cases: {counts}. Each observation says why."
        progress.add(notes=[note])
    references = References(store, known, dispatcher, selection.cpus)
    if plan.request.soak_seconds:
        references.for_observed(planned, recorded.ran)  # now, since the user may end the soak early
        Soaker(store, dispatcher, progress).run(selection.devices, configs)
    return _judge(store, references, progress, planned, selection, configs, recorded)


def _choose(
    store: Store,
    fleet: Fleet,
    plan: Plan,
    dispatcher: TaskDispatcher,
    progress: Progress,
    until: float,
) -> Selection:
    """Choose and record the devices and configs, or reuse those of an earlier attempt."""
    sweep = progress.sweep
    if sweep.configs:
        devices = store.sweeps.list_devices(sweep.id)
        inventory = discover(fleet, progress, {device.id for device in devices}, until)
        for device, why in gone_or_changed(devices, inventory, plan.request.share_gpus):
            dispatcher.exclude(device, why)
            progress.add(notes=[f"Device {why}, so nothing more ran on it."])
        return select_again(devices, inventory)

    judged = store.sweeps.newest_sweeps((State.COMPLETE, State.PARTIAL))
    last = next((each for each in judged if each.schedule == sweep.schedule), None)
    expected = (
        {device.id for device in store.sweeps.list_devices(last.id)} if last and until else set()
    )
    inventory = discover(fleet, progress, expected, until)
    asked = record_absent_devices(store, progress, inventory)
    selection = select(inventory, asked, last.reference_device if last else "")
    configs = plan.configs or default_configs(selection.devices, plan.request)
    store.sweeps.set_devices(sweep.id, selection.devices)
    idle = ineffective_flags(configs, selection.devices)
    progress.add(problems=selection.problems, notes=[*inventory.notes, *idle])
    progress.change(
        reference_device=selection.devices[0].id,
        configs=tuple(ConfigSummary(name=config.name, flags=config.flags) for config in configs),
    )
    return selection


def _judge(
    store: Store,
    references: References,
    progress: Progress,
    planned: Planned,
    selection: Selection,
    configs: Sequence[Config],
    recorded: Recorded,
) -> Sweep:
    made = references.for_observed(planned, recorded.ran)
    distances = Distances(store)
    context = judge_context(progress.sweep.request, selection, configs, recorded, distances)
    totals = SweepTotals(selection.devices, progress.sweep.reference_device)
    judging = SweepJudge(store, progress, references, distances, totals)
    judging.run(context, made, len(planned))
    distances.save()
    comparison = against_baseline(store, progress, references, totals)
    lacking = references.lacking(planned, made)
    progress.add(problems=[*lacking.values(), *references.problems()])
    progress.change(workload_problems=lacking)
    if idle := totals.without_evidence():
        progress.add(problems=[f"No observation was ok on {listed(idle)}."])

    sweep = replace(totals.onto(progress.sweep), errors=judging.errors.summary())
    marker = NewFindingMarker(store, sweep, comparison)
    marker.mark()
    update = marker.update(all_judged=not distances.found_damage)
    state = State.PARTIAL if sweep.coverage.lost else State.COMPLETE
    state = State.CANCELLED if progress.stopped() else state

    def remember() -> None:
        """Runs in the sweep's last transaction, so that a retry starts from the same state."""
        judging.suspect_tracker.save(sweep.id)
        if state is not State.CANCELLED:
            marker.remember(update)

    return finish(store, sweep, state, remember)
