"""Resumes a sweep that was interrupted when a daemon stopped, from what the store holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from samebits.errors import UnavailableError
from samebits.records import Device, Inventory, State, Status, Sweep, SweepRequest
from samebits_daemon.dispatch.ray.messages import version
from samebits_daemon.model.plan import Attempts, Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.device_selection import Selection, select

_MOST_STALLS = 3
_NOT_NAMED = ("peer_group", "used_by")


def record_attempt(store: Store, sweep: Sweep) -> Plan:
    """Record one more attempt, before any work that could kill the daemon again.

    Raises UnavailableError if the sweep must not continue.
    """
    plan = store.sweeps.get_plan(sweep.id)
    if not plan.resumable:
        return plan
    then, recorded = plan.attempts, sum(getattr(sweep.coverage, status) for status in Status)
    if sweep.configs and then.version != version():
        raise UnavailableError(
            f"samebits {then.version} began this sweep, so {version()} cannot finish it"
        )
    # A clean shutdown leaves the sweep queued, so a running one means that the daemon died.
    stalls = 0 if recorded > then.recorded else then.stalls + (sweep.state is State.RUNNING)
    if stalls >= _MOST_STALLS:
        raise UnavailableError(
            f"it was cut off {stalls} times in a row with nothing new recorded,"
            " and may itself be what brings the daemon or its store down"
        )
    plan = replace(plan, attempts=Attempts(version=version(), recorded=recorded, stalls=stalls))
    store.sweeps.save_plan(sweep.id, plan)
    return plan


def select_again(recorded: Sequence[Device], inventory: Inventory) -> Selection:
    """Select the recorded devices, even if they are gone, and the CPUs that exist now."""
    cpus = select(inventory, SweepRequest(), recorded[0].id).cpus
    cpus = tuple(sorted(cpus, key=lambda cpu: (bool(cpu.interpreter), cpu not in recorded)))
    return Selection(devices=tuple(recorded), cpus=cpus, problems=())


def gone_or_changed(
    recorded: Sequence[Device], inventory: Inventory, share_gpus: bool
) -> Iterator[tuple[Device, str]]:
    """Yield the recorded devices that are gone, busy or changed, each with the reason."""
    present = {device.id: device for device in inventory.devices}
    for then in recorded:
        if (now := present.get(then.id)) is None:
            yield then, f"{then.id} was gone when the sweep was resumed"
        elif now.used_by and not share_gpus:
            yield then, f"{then.id} was in use by {now.used_by} when the sweep was resumed"
        elif now != then:
            changed = [name for name, value in vars(then).items() if getattr(now, name) != value]
            what = ", ".join(name for name in changed if name not in _NOT_NAMED) or "its build"
            yield then, f"{then.id} had changed when the sweep was resumed ({what})"
