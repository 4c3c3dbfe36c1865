"""Begins a sweep, and ends one that cannot run to its end."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from samebits.records import State, Status, Sweep
from samebits_daemon.judge.tally import Tally
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store


def now() -> datetime:
    return datetime.now(UTC)


def submit(store: Store, plan: Plan, schedule: str = "adhoc") -> Sweep:
    sweep = Sweep(
        id=secrets.token_hex(6),
        state=State.QUEUED,
        schedule=schedule,
        request=plan.request,
        created_at=now(),
    )
    store.create_sweep(sweep, plan)
    return sweep


def end_queued(store: Store, sweep_id: str) -> Sweep:
    return finish(store, store.get_sweep(sweep_id), State.CANCELLED)


def close_abandoned(store: Store) -> None:
    """End the sweeps whose process died."""
    for sweep in store.claim_abandoned():
        break_off(store, sweep, "the process that ran this sweep ended before it was judged")


def break_off(store: Store, sweep: Sweep, error: str, state: State = State.FAILED) -> Sweep:
    """End a sweep unjudged. Whatever was planned and not recorded is lost."""
    devices = store.list_devices(sweep.id)
    tally = Tally(devices, sweep.reference_device)
    for case, recorded in store.observations_by_case(sweep.id):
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
        store.add_observations(sweep.id, lost)
        tally.add(case, [*recorded, *lost])
    return finish(store, replace(tally.onto(sweep), error=error), state)


def finish(store: Store, sweep: Sweep, state: State) -> Sweep:
    sweep = replace(
        sweep,
        state=state,
        revision=sweep.revision + 1,
        finished_at=now(),
        phase="",
        steps_done=0,
        steps_total=0,
    )
    store.save_sweep(sweep)
    return sweep
