"""Changes a sweep's state in the store: queues it, finishes it, or closes it after a failure."""

import secrets
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from samebits.errors import SamebitsError
from samebits.records import State, Status, Sweep
from samebits_daemon.dispatch.task_dispatcher import CANCELLED
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.outcomes import in_blocks
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.store.db.database import StoreError

ID_DIGITS = 12
_UNWRITTEN_MOST = 500_000


def now() -> datetime:
    return datetime.now(UTC)


def submit(
    store: Store,
    plan: Plan,
    schedule: str = "adhoc",
    *,
    trigger: str = "",
    sweep_id: str = "",
    ray: str = "",
    interpreters: Mapping[str, str] | None = None,
) -> Sweep:
    """Store a new, queued sweep. Reports repeat `ray` and `interpreters` in their commands."""
    sweep = Sweep(
        id=sweep_id or secrets.token_hex(ID_DIGITS // 2),
        state=State.QUEUED,
        schedule=schedule,
        request=plan.request,
        created_at=now(),
        trigger=trigger,
        ray=ray,
        interpreters=dict(interpreters or {}),
    )
    store.sweeps.create_sweep(sweep, plan)
    return sweep


def end_queued(store: Store, sweep_id: str) -> Sweep:
    """Cancel a sweep that is not running. An earlier daemon may have run part of it."""
    sweep = store.sweeps.get_sweep(sweep_id)
    if sweep.started_at or sweep.state.finished:
        return break_off(store, sweep, CANCELLED, State.CANCELLED)
    return finish(store, sweep, State.CANCELLED)


def requeue(store: Store, sweep_id: str) -> Sweep:
    sweep = store.sweeps.get_sweep(sweep_id)
    if sweep.state is State.RUNNING:
        store.sweeps.save_sweep(sweep := _idle(sweep, State.QUEUED))
    return sweep


def close_abandoned(store: Store, but: Container[str] = ()) -> None:
    """End the sweeps whose process died, except those in `but` and those a daemon will resume."""
    if claimed := store.sweeps.claim_abandoned(
        lambda id: id not in but and not _is_resumable(store, id)
    ):
        try:
            for sweep in claimed:
                if store.sweeps.cancel_requested(sweep.id):
                    end_queued(store, sweep.id)
                else:
                    why = "the process that ran this sweep ended before it was judged"
                    break_off(store, sweep, why)
        finally:  # so that whatever could not be closed is tried again
            store.sweeps.abandon(sweep.id for sweep in claimed)


def claim_resumable(store: Store, but: Container[str]) -> list[Sweep]:
    """The sweeps that an earlier daemon left, oldest first."""
    return store.sweeps.claim_abandoned(lambda id: id not in but and _is_resumable(store, id))


def _is_resumable(store: Store, sweep_id: str) -> bool:
    try:
        return store.sweeps.get_plan(sweep_id).resumable and not store.sweeps.cancel_requested(
            sweep_id
        )
    except StoreError:
        raise
    except SamebitsError:  # it has been discarded, or its plan is damaged
        return False


def break_off(store: Store, sweep: Sweep, error: str, state: State = State.FAILED) -> Sweep:
    """End an unfinished sweep without judging it. Its missing observations are stored as lost."""
    if (stored := store.sweeps.get_sweep(sweep.id)).state.finished:
        return stored
    store.sweeps.discard_verdicts(sweep.id)
    devices = store.sweeps.list_devices(sweep.id)
    totals = SweepTotals(devices, sweep.reference_device)
    unwritten: list[Observed] = []
    for case, recorded in store.evidence.observations_by_case(sweep.id):
        have = {(each.check, each.config, each.device) for each in recorded}
        lost = [
            Observed(
                case=case.id,
                check=check,
                config=config.name,
                device=device.id,
                status=Status.LOST,
                reason=error,
            )
            for check in case.checks(sweep.request.checks)
            for config in sweep.configs
            for device in devices
            if (check, config.name, device.id) not in have
        ]
        totals.add(case, [*recorded, *lost])
        unwritten += lost
        if len(unwritten) >= _UNWRITTEN_MOST:
            store.evidence.add_blocks(sweep.id, in_blocks(unwritten))
            unwritten = []
    store.evidence.add_blocks(sweep.id, in_blocks(unwritten))
    return finish(store, replace(totals.onto(sweep), error=error), state)


def finish(
    store: Store, sweep: Sweep, state: State, along: Callable[[], object] = lambda: None
) -> Sweep:
    """Save the final state. What `along` writes to the store is in the same transaction."""
    store.totals.save_counts(sweep.id)
    sweep = replace(_idle(sweep, state), finished_at=now())
    store.sweeps.save_sweep(sweep, along)
    return sweep


def _idle(sweep: Sweep, state: State) -> Sweep:
    return replace(
        sweep, state=state, revision=sweep.revision + 1, phase="", steps_done=0, steps_total=0
    )
