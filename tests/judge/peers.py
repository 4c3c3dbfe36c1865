"""Several node agents on this machine, as peers. Their runners are real."""

import os
from collections import Counter

from samebits import Inventory
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process.scratch import Scratch


class Peers:
    """A fleet. A workload can tell its nodes apart by NODE_NAME."""

    def __init__(self, tensors, names="abc"):
        self._agents = {n: Agent(os.environ | {"NODE_NAME": n}, Scratch(), tensors) for n in names}
        self.jobs = Counter()  # by node

    def discover(self):
        found = parallel_map(lambda agent: agent.probe(agent.name), self._agents.values())
        return Inventory(
            devices=tuple(d for one in found for d in one.devices if d.vendor == "cpu")
        )

    def node(self, device):
        self.jobs[device.node] += 1
        return self._agents[device.node]

    def close(self):
        for agent in self._agents.values():
            agent.close()
