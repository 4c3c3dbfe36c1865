"""What each further node costs, on real Ray nodes of this machine: python -m tests.benchmarks.nodes

It counts the CPU time of the sweep's own process and of the Ray driver, and what crosses between
them and the nodes' agents.
"""

import os
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest import mock

import psutil

from samebits import SweepRequest
from samebits_daemon.dispatch.ray.driver_link import DriverLink
from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from samebits_daemon.dispatch.ray.messages import Call
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan

NODES = 8
# Outputs from 4 bytes to 4 MB.
WORKLOADS = """
import samebits, torch
for number in range(200):
    size = 1 if number % 2 else 1000 if number % 50 else 1_000_000
    inputs = lambda size=size: (torch.randn(size),)
    samebits.workload(inputs=inputs, name=f"neg{number}")(torch.neg)
"""


class Traffic:
    """By the agents' methods."""

    def __init__(self):
        self.calls, self.sent, self.received = Counter(), Counter(), Counter()

    def counting(self):
        def send(link, request, *rest):
            sent = real(link, request, *rest)
            if isinstance(call := request(0), Call):
                self.calls[call.method] += 1
                self.sent[call.method] += len(call.arguments)
                sent.add_done_callback(
                    lambda _: self.received.update({call.method: len(sent.result().answer)})
                )
            return sent

        real = DriverLink.send
        return mock.patch.object(DriverLink, "send", send)


class Probed:
    """A fleet that is probed only once, so that the nodes that are not swept stay idle."""

    def __init__(self, fleet):
        self.node, self._inventory = fleet.node, fleet.discover()
        self.ids = [device.id for device in self._inventory.devices]

    def discover(self):
        return self._inventory


def measure(store, fleet, file, nodes):
    (driver,) = (p for p in psutil.Process().children() if "ray.driver" in " ".join(p.cmdline()))
    request = SweepRequest(suites=(str(file),), configs=("default",), devices=fleet.ids[:nodes])
    queued, traffic = submit(store, make_plan(request, store)), Traffic()
    began = time.monotonic(), time.process_time(), sum(driver.cpu_times()[:2])
    with traffic.counting():
        sweep = run_sweep(store, fleet, queued.id)
    now = time.monotonic(), time.process_time(), sum(driver.cpu_times()[:2])
    assert sweep.coverage.ok == sweep.coverage.planned, sweep
    wall, own, drivers = (after - before for before, after in zip(began, now, strict=True))
    calls, observations = traffic.calls.total(), sweep.coverage.ok
    print(
        f"| {nodes} | {wall:.0f} s | {calls / nodes:.0f} | {1000 * drivers / calls:.1f} ms"
        f" | {1000 * drivers / nodes:.0f} ms | {1000 * own / nodes:.0f} ms"
        f" | {traffic.received.total() / observations:,.0f}"
        f" | {traffic.sent['put'] / 1e6:.1f} MB |",
        flush=True,
    )


def main():
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    extra = [ExtraNode(f"node-{number}", {}) for number in range(1, NODES)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Store(Path(folder)) as store,
        closing(RayFleet(None, extra)) as cluster,
    ):
        (file := Path(folder, "sizes.py")).write_text(WORKLOADS)
        fleet = Probed(cluster)
        print(
            "| Nodes | Time | Calls a node | Driver's CPU a call | a node | Sweep's CPU a node"
            " | Bytes received an observation | Inputs sent |"
        )
        # The first freezes the inputs and fetches the results. The second delivers the inputs.
        for nodes in (1, NODES, 1, 2, 4, NODES):
            measure(store, fleet, file, nodes)


if __name__ == "__main__":
    main()
