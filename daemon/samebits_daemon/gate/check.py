"""Checks this node's devices against a golden folder, all at once and within a hard time limit.

Any step can block for ever: a driver call, the death of a runner, a read from a network disk. So
all of them run in other threads, and the caller's thread only watches the clock.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from samebits.errors import InvalidRequestError, SamebitsError
from samebits.records import Device
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.fleet import NodeLostError
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.node.unseen_cards import installed_cards
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.gate.device_run import DeviceRun
from samebits_daemon.gate.devices import cards_or_cpu, differences, missing_cards
from samebits_daemon.gate.golden import GoldenFolder
from samebits_daemon.gate.verdicts import DeviceVerdict, NodeVerdict, Verdict, judge
from samebits_daemon.model.names import listed
from samebits_daemon.tensors.blob_store import BlobStore

log = logging.getLogger(__name__)

# Of the budget: kept for ending the runners, and for printing the verdict and exiting.
_CLOSING_SECONDS, _EXIT_SECONDS, _MOST_KEPT = 1.0, 1.0, 0.1


class NodeCheck:
    def __init__(self, folder: GoldenFolder, globs: Sequence[str] = ()) -> None:
        self._folder, self._globs = folder, globs
        self._stop = threading.Event()
        self._agent: Agent | None = None
        self._threads: list[threading.Thread] = []
        self._problems: list[str] = []
        self._devices: list[DeviceRun | DeviceVerdict] = []
        self._step = f"reading {folder.path}"  # "" once the devices run

    def run(self, started: float, budget: float) -> NodeVerdict:
        """Returns in time to exit within `budget` seconds of the monotonic time `started`."""
        returning = started + budget - min(_EXIT_SECONDS, _MOST_KEPT * budget)
        try:
            self._until(returning - min(_CLOSING_SECONDS, _MOST_KEPT * budget), self._work)
            devices, problems = self._conclude()
        finally:
            self._stop.set()
            if self._agent:  # the job that follows needs the cards' memory
                self._until(returning, self._agent.close)
        return NodeVerdict(devices, problems, time.monotonic() - started)

    @property
    def is_stuck(self) -> bool:
        """Whether a thread is left, which a normal exit of Python may wait for."""
        return any(thread.is_alive() for thread in self._threads)

    def _until(self, deadline: float, action: Callable[[], None]) -> None:
        self._threads.append(thread := threading.Thread(target=action, daemon=True))
        thread.start()
        thread.join(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))

    def _conclude(self) -> tuple[tuple[DeviceVerdict, ...], tuple[str, ...]]:
        problems, devices, now = list(self._problems), list(self._devices), time.monotonic()
        if self._step:
            problems.append(f"the budget ended while {self._step}")
        runs = [each for each in devices if isinstance(each, DeviceRun)]
        verdicts = [judge(x, runs, now) if isinstance(x, DeviceRun) else x for x in devices]
        return tuple(verdicts), tuple(problems)

    def _work(self) -> None:
        try:
            self._folder.require_folder()
            self._step = "looking for devices"
            scratch = Scratch()
            inputs = BlobStore(scratch.folder / "golden")
            # Threads that spin while they wait make a check many times slower on a busy node.
            environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
            agent = self._agent = Agent(environment, scratch, inputs)
            devices = self._chosen(agent)
            self._step = f"reading {self._folder.path}"
            self._devices = [self._prepared(device, inputs) for device in devices]
            runs = [each for each in self._devices if isinstance(each, DeviceRun)]
            recorded = [each.golden.card_counts for each in runs]
            self._problems += missing_cards(installed_cards(), recorded)
            self._step = ""
            parallel_map(partial(self._guarded, agent), runs)
        except Exception as error:
            self._failed(error)
            self._step = ""

    def _guarded(self, agent: Agent, run: DeviceRun) -> None:
        try:
            run.run(agent, self._stop)
        except Exception as error:  # the other devices go on
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        if not (self._stop.is_set() or isinstance(error, SamebitsError | NodeLostError | OSError)):
            log.error("unexpected failure, which is a bug in samebits", exc_info=error)
        self._problems.append(str(error) or repr(error))

    def _chosen(self, agent: Agent) -> list[Device]:
        inventory = agent.probe(agent.name)
        devices, unreached = cards_or_cpu(inventory, self._globs)
        self._problems += unreached
        if not self._globs:  # a CPU beside cards is tested only if its kind was recorded
            others = (each for each in inventory.devices if each not in devices)
            devices += [each for each in others if self._folder.file_for(each).exists()]
        return devices

    def _prepared(self, device: Device, inputs: BlobStore) -> DeviceRun | DeviceVerdict:
        if device.used_by:
            return DeviceVerdict(device, Verdict.UNKNOWN, f"is in use by {device.used_by}")
        try:
            golden = self._folder.read(device)
        except InvalidRequestError as error:
            return DeviceVerdict(device, Verdict.UNKNOWN, f"has no usable golden results: {error}")
        if golden is None:
            return DeviceVerdict(device, Verdict.UNKNOWN, self._why_none(device))
        self._folder.link_into(inputs, golden.files)
        return DeviceRun(device, golden)

    def _why_none(self, device: Device) -> str:
        others = [list(differences(device, each)) for each in self._folder.others(device)]
        if not others:
            return f"has no golden results for its kind, {device.model}"
        nearest = min(others, key=len) or ["torch is another build"]
        return f"has no golden results for its kind and software: {listed(nearest)}"
