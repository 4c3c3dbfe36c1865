"""Every node of a Ray cluster as a fleet. Only the driver, a child process, imports ray."""

import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device, Inventory, Unreached
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.device_ids import with_node_in_id
from samebits_daemon.dispatch.fleet import Node, NodeLostError
from samebits_daemon.dispatch.node.agent import POLL_SECONDS
from samebits_daemon.dispatch.process.interpreters import Interpreters
from samebits_daemon.dispatch.ray.driver_link import DriverLink, check_reachable
from samebits_daemon.dispatch.ray.gpu_reservation import WAIT_SECONDS
from samebits_daemon.dispatch.ray.messages import AgentOptions, RayNodeInfo
from samebits_daemon.dispatch.ray.node import RayNode
from samebits_daemon.dispatch.ray.settings import find_address, parse_address

_POLLS_A_SECOND = 200
_LONGEST_POLL_SECONDS = 60.0


def poll_seconds(devices: int) -> float:
    """How long a node gathers results before it sends them. The end of a job is sent at once."""
    return min(max(POLL_SECONDS, devices / _POLLS_A_SECOND), _LONGEST_POLL_SECONDS)


@dataclass(frozen=True)
class ExtraNode:
    """An extra node of an embedded Ray. Its runners get `environment` on top of this process's."""

    name: str
    environment: Mapping[str, str]


class RayFleet:
    """Embeds Ray unless given an address: HOST:PORT, ray://HOST:PORT or auto."""

    def __init__(
        self,
        address: str | None = None,
        extra_nodes: Sequence[ExtraNode] = (),
        *,
        interpreters: Interpreters | None = None,
        gpu_wait_seconds: float = WAIT_SECONDS,
    ) -> None:
        if address is not None and extra_nodes:
            raise InvalidRequestError("extra nodes can only be added to an embedded Ray")
        self._auto = address == "auto"
        self._address = None if address is None or self._auto else parse_address(address)
        self._extra_nodes = tuple(extra_nodes)
        self._interpreters = dict(interpreters or {})
        self._gpu_wait_seconds = gpu_wait_seconds
        self._link: DriverLink | None = None
        self._nodes: dict[str, RayNode] = {}  # by Ray's id
        self._names: dict[str, str] = {}  # likewise; a node keeps its name while it lives
        self._by_device: dict[str, RayNode] = {}
        self._closed = False
        self._lock = threading.Lock()  # held briefly, so that `close` never waits for a probe
        self._discovering = threading.RLock()

    def connect(self) -> None:
        """Block until Ray is usable, or raise UnavailableError."""
        with self._discovering:
            self._connected()

    def discover(self) -> Inventory:
        with self._discovering:
            link, members = self._members()
            for node_id in self._nodes.keys() - {member.node_id for member in members}:
                self._nodes[node_id].stop_agent("it left the cluster")
            nodes = parallel_map(lambda member: self._with_agent(link, member), members)
            self._nodes = {m.node_id: node for m, node in zip(members, nodes, strict=True)}
            notes = self._name_nodes()
            inventories = parallel_map(_probe, nodes)
            if link.failure:
                raise UnavailableError(link.failure)
            inventory = self._merge(zip(nodes, inventories, strict=True), notes)
            for node in nodes:
                node.poll_seconds = poll_seconds(len(inventory.devices))
            return inventory

    def members(self) -> frozenset[str]:
        """Return the ids of the live nodes, without disturbing a sweep or waiting for a probe."""
        if (link := self._link) is None or link.failure or not link.connected:
            with self._discovering:
                return frozenset(member.node_id for member in self._members()[1])
        return self.live_nodes()

    def live_nodes(self) -> frozenset[str]:
        """Like `members`, but raises UnavailableError instead of connecting."""
        if (link := self._link) is None or not link.connected:
            raise UnavailableError("samebits is not connected to Ray")
        return frozenset(member.node_id for member in link.members())

    def node(self, device: Device) -> Node:
        if (node := self._by_device.get(device.id)) is None:
            raise NodeLostError(f"no node of this cluster has device {device.id}")
        return node

    def close(self) -> None:
        with self._lock:
            self._closed = True
            link = self._link
        if link is None:
            return
        try:
            if self._auto or self._address:  # an embedded Ray's agents go with the rest of it
                parallel_map(_close, self._nodes.values())
        finally:
            link.close()

    def _connected(self) -> DriverLink:
        if self._link is not None:
            if not self._link.failure:
                return self._link
            self._link.close()
        address = find_address(os.environ) if self._auto else self._address
        check_reachable(address)
        with self._lock:
            if self._closed:
                raise UnavailableError("the connection to Ray was closed")
            try:
                link = self._link = DriverLink(address)
            except OSError as error:
                raise UnavailableError(f"cannot start the Ray driver: {error}") from error
        self._nodes = {}
        try:
            link.connect(len(self._extra_nodes))
        except BaseException:
            link.close()
            raise
        return link

    def _members(self) -> tuple[DriverLink, list[RayNodeInfo]]:
        earlier = self._link
        link = self._connected()
        try:
            return link, link.members()
        except UnavailableError as error:
            link.close(str(error))
            if link is not earlier:
                raise
        # try again with a new connection, since the head may have been replaced
        return self._members()

    def _with_agent(self, link: DriverLink, member: RayNodeInfo) -> RayNode:
        """Return the node with its current agent if that still answers, or else with a new one."""
        if (node := self._nodes.get(member.node_id)) is not None:
            with suppress(NodeLostError):
                node.missing([])
                return node
            node.stop_agent("its agent was replaced")
        node = RayNode(link, member, self._gpu_wait_seconds)
        options = AgentOptions(interpreters=self._interpreters)
        if member.embedded is not None:
            environment = dict(os.environ)
            if member.embedded:
                extra = self._extra_nodes[member.embedded - 1]
                environment |= {**extra.environment, "NODE_NAME": extra.name}
            encoded = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
            options = AgentOptions(encoded, str(link.folder), self._interpreters)
        node.start_agent(options)
        return node

    def _name_nodes(self) -> list[str]:
        """Make the node names unique, since a CPU's id is made from its node's name."""
        names = {key: name for key, name in self._names.items() if key in self._nodes}
        taken = set(names.values())
        own_names = {node.own_name for node in self._nodes.values()}
        notes = []
        for key, node in self._nodes.items():
            if not node.own_name:
                continue
            if key not in names:
                names[key] = node.own_name
                if node.own_name in taken:
                    suffixed = (f"{node.own_name}-{number}" for number in itertools.count(2))
                    names[key] = next(n for n in suffixed if n not in taken and n not in own_names)
                taken.add(names[key])
            node.name = names[key]
            if node.name != node.own_name:
                notes.append(
                    f"More than one Ray node is named {node.own_name}, so one is called "
                    f"{node.name} here. Set NODE_NAME on each, so that its devices keep their ids."
                )
        self._names = names
        return notes

    def _merge(self, probed: Iterable[tuple[RayNode, Inventory]], notes: list[str]) -> Inventory:
        devices: dict[str, Device] = {}
        unreached: list[Unreached] = []
        seen_by: dict[tuple[str, ...], RayNode] = {}
        for node, inventory in probed:
            unreached += inventory.unreached
            for device in inventory.devices:
                card = (node.machine, device.vendor, device.uuid, device.pci_address)
                # Two nodes of one machine see the same cards. One of them sweeps each.
                if (device.uuid or device.pci_address) and seen_by.setdefault(card, node) != node:
                    continue
                unique = with_node_in_id(device) if device.id in devices else device
                devices[unique.id] = unique
                self._by_device[unique.id] = node
        return Inventory(
            devices=tuple(devices.values()), unreached=tuple(unreached), notes=tuple(notes)
        )


def _probe(node: RayNode) -> Inventory:
    try:
        return node.probe()
    except NodeLostError as error:
        reason = f"Node {node.name} cannot be swept: {(node.failure or str(error)).rstrip('.')}."
        return Inventory(devices=(), unreached=(Unreached(node=node.name, reason=reason),))


def _close(node: RayNode) -> None:
    with suppress(NodeLostError):
        node.close()
