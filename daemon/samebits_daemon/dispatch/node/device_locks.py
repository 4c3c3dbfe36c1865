"""Lets only one torch install use a device at a time, so that each has all of its memory."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from samebits.records import Device
from samebits_daemon.dispatch.device_ids import hardware_id

_TICK_SECONDS = 0.05


class DeviceLocks:
    """The locks of one node. Runners of the same install may share a device."""

    def __init__(self) -> None:
        self._users: dict[str, list[str]] = defaultdict(list)  # interpreters, by hardware
        self._changed = threading.Condition()

    @contextmanager
    def taken(self, device: Device, cancelled: threading.Event) -> Iterator[None]:
        """Waits until no other install uses the hardware, or the job is cancelled."""
        with self._changed:
            # Two builds may format one card's uuid differently, but not its PCI address.
            users = self._users[device.pci_address or hardware_id(device)]
            while set(users) - {device.interpreter} and not cancelled.is_set():
                self._changed.wait(_TICK_SECONDS)
            users.append(device.interpreter)
        try:
            yield
        finally:
            with self._changed:
                users.remove(device.interpreter)
                self._changed.notify_all()
