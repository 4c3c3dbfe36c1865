"""A scheduler on a real store and queue, with clocks that the test sets and a made-up fleet."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from samebits import Device, Inventory, UnavailableError
from samebits_daemon.server.scheduling.fleet_watch import FleetWatch
from samebits_daemon.server.scheduling.scheduler import Scheduler
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.server.settings import Settings


def cpu(node, **fields):
    usual = {"id": f"cpu:{node}", "node": node, "vendor": "cpu", "model": "m", "torch": "2.13"}
    return Device(**usual | fields)


class ListedFleet:
    """It can be probed, while its gate is open, and runs nothing: each sweep fails after that."""

    def __init__(self, *nodes):
        self.nodes = {node: cpu(node) for node in nodes}  # by Ray's id
        self.gate = threading.Event()
        self.gate.set()
        self.probes = 0

    def members(self):
        return frozenset(self.nodes)

    def discover(self):
        self.probes += 1
        self.gate.wait()
        return Inventory(devices=tuple(self.nodes.values()))

    def node(self, device):
        raise UnavailableError("this fleet runs nothing")

    def close(self):
        self.gate.set()


@dataclass
class Rig:
    store: object
    now: datetime = datetime(2026, 10, 24, 12, tzinfo=UTC)
    fleet: ListedFleet = field(default_factory=lambda: ListedFleet("a"))

    def configure(self, schedule, **more):
        usual = {"name": "nightly", "cron": "30 2 * * *", "suites": ["quick"]}
        self.settings = Settings(schedules=[usual | schedule], **more)

    @contextmanager
    def daemon(self):
        def settings():
            return self.settings

        self.queue = SweepQueue(settings, self.store, self.fleet)
        self.scheduler = Scheduler(settings, self.store, self.queue, lambda: self.now)
        self.watch = FleetWatch(
            settings,
            self.store,
            self.fleet,
            self.queue,
            self.scheduler,
            lambda: self.now.timestamp(),
        )
        self.queue.start()
        try:
            self.after()
            yield
        finally:
            self.scheduler.stop()
            self.queue.stop()
            self.queue.join(60)
            self.fleet.close()

    def after(self, **time):
        """Move the clock, tick, and let the sweeps end if they can. Gives all their triggers."""
        self.now += timedelta(**time)
        self.scheduler.tick()
        if self.fleet.gate.is_set():
            self.watch.tick()
            self.drain()
        return [sweep.trigger for sweep in self.sweeps()]

    def drain(self):
        with self.queue.turn(threading.Event(), lambda: None):
            pass

    def sweep(self):
        started = self.scheduler.trigger("nightly")
        self.drain()
        return self.store.sweeps.get_sweep(started.id)

    def sweeps(self):
        return list(self.store.sweeps.list_sweeps())[::-1]
