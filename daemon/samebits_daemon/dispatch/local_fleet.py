"""This machine as a fleet of one node, with no Ray."""

import os
import threading

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device
from samebits_daemon.dispatch.fleet import Inventory, Node, NodeLostError
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.process.interpreters import Interpreters, require_present
from samebits_daemon.dispatch.process.runner_starter import RunnerStarter
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.tensors.blob_store import BlobStore


class LocalFleet:
    """Its runners read their inputs straight from `tensors`, so none are copied."""

    def __init__(
        self,
        tensors: BlobStore,
        interpreters: Interpreters | None = None,
        starter: RunnerStarter | None = None,
    ) -> None:
        self._starter = starter
        self._interpreters = interpreters or {}
        require_present(self._interpreters)
        self._tensors = tensors
        self._agent: Agent | None = None
        self._lock = threading.Lock()
        self._closed = False

    def discover(self) -> Inventory:
        try:
            agent = self._open()
            inventory = agent.probe(agent.name)
        except NodeLostError as error:
            raise UnavailableError(str(error)) from error
        working = {device.interpreter for device in inventory.devices}
        for unreached in inventory.unreached:
            # The user named this exact Python, so its failure is an error. On a cluster it is not.
            if unreached.interpreter and unreached.interpreter not in working:
                raise InvalidRequestError(unreached.reason)
        return inventory

    def node(self, device: Device) -> Node:
        return self._open()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._agent is not None:
            self._agent.close()

    def _open(self) -> Agent:
        with self._lock:
            if self._agent is None:
                if self._closed:
                    raise NodeLostError("the fleet was closed")
                try:
                    self._agent = Agent(
                        os.environ,
                        Scratch(),
                        self._tensors,
                        self._interpreters,
                        starter=self._starter,
                    )
                except OSError as error:
                    raise NodeLostError(f"cannot make a temporary folder: {error}") from error
            return self._agent
