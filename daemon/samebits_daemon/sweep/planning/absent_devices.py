"""Devices that a schedule has swept before, and that are no longer there."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from samebits.errors import UnavailableError
from samebits.records import Device, Inventory, SweepRequest
from samebits_daemon.model.names import listed, stable_id
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.schedules import Expected, ScheduleState
from samebits_daemon.sweep.planning.device_selection import matches, might_match, selected
from samebits_daemon.sweep.progress import Progress


def record_absent_devices(store: Store, progress: Progress, inventory: Inventory) -> SweepRequest:
    """Record the sweep's absent devices, and return the request for selecting the others.

    That request leaves out the globs whose devices are all gone, which would be rejected as typos.
    Raises UnavailableError if that leaves nothing to sweep.
    """
    name, request = progress.sweep.schedule, progress.sweep.request
    if name == "adhoc":
        return request
    present = selected(inventory.devices, request.devices)
    state = store.schedules.update_schedule_state(
        name, lambda old: _with_seen_devices(old, present, request)
    )
    here = {device.id for device in inventory.devices}
    gone = [each.device for key, each in sorted(state.expected.items()) if key not in here]
    if absent := selected(gone, request.devices):
        progress.add(problems=[_absent([state.expected[device.id] for device in absent])])
        progress.change(absent=tuple(absent))

    def vanished(glob: str) -> bool:
        was_there = glob in state.proven or bool(selected(gone, [glob]))
        return was_there and not selected(present, [glob])

    globs = tuple(
        glob
        for glob in request.devices
        if not vanished(glob) or any(might_match(glob, each) for each in inventory.unreached)
    )
    if request.devices and not globs:
        wanted = listed([repr(glob) for glob in request.devices])
        raise UnavailableError(f"no device can be swept: all that matched {wanted} are gone")
    if (reference := request.reference_device) and vanished(reference):
        note = f"The reference device ({reference}) is gone, so another stands in for it."
        progress.add(notes=[note])
        reference = ""
    return replace(request, devices=globs, reference_device=reference)


def without_retired_devices(
    state: ScheduleState,
    now: datetime,
    *,
    ignore: Sequence[str],
    forget_after_days: float | None,
    interpreters: Collection[str],
) -> ScheduleState:
    """Return the state without the devices that the next sweep should not expect."""

    def is_expected(each: Expected) -> bool:
        device = each.device
        # A schedule that fires seldom must not forget a device before it has missed it once.
        missed = device.id not in (state.known or {})
        days = (now - each.seen_at) / timedelta(days=1)
        if missed and forget_after_days is not None and days >= forget_after_days:
            return False
        installed = not device.interpreter or device.interpreter in interpreters
        return installed and not any(matches(glob, device) for glob in ignore)

    return replace(state, expected={k: e for k, e in state.expected.items() if is_expected(e)})


def software(device: Device) -> str:
    """Return a digest of the device's driver, torch version and libraries."""
    return stable_id(device.driver, device.torch, device.libraries)


def _with_seen_devices(
    state: ScheduleState, present: Sequence[Device], request: SweepRequest
) -> ScheduleState:
    now = datetime.now(UTC)
    globs = filter(None, (*request.devices, request.reference_device))
    return replace(
        state,
        expected=state.expected | {device.id: Expected(device, now) for device in present},
        proven=tuple(g for g in globs if g in state.proven or selected(present, [g])),
        known={device.id: software(device) for device in present},
    )


def _absent(missed: Sequence[Expected]) -> str:
    each = [
        f"{one.device.id} (last seen on {one.device.node}, {one.seen_at:%Y-%m-%d %H:%M} UTC)"
        for one in missed
    ]
    return (
        f"Expected and absent: {listed(each, 5)}. Retire what is gone for good with `ignore`"
        " under [absence] in the daemon's settings."
    )
