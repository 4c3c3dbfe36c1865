"""The Ray driver: `python -m samebits_daemon.dispatch.ray.driver FD`, started by a DriverLink.

It is the only samebits process that connects to Ray, because Ray ends a driver that loses its head
node, without raising an exception. It only relays bytes. Its parent keeps the deadlines and makes
the decisions.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import psutil
import ray
from msgspec import msgpack
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from samebits_daemon.dispatch.process.exit_reasons import last_informative_lines
from samebits_daemon.dispatch.ray import messages as wire
from samebits_daemon.dispatch.ray.settings import NODE_OPTIONS
from samebits_daemon.dispatch.ray.shared_pieces import KEPT_SECONDS, Piece, SharedPieces

_THREADS = 128  # every running job has a call waiting for its results


class SamebitsAgent:
    """The Ray actor. Ray sends the class by value, so it can report a node without samebits.

    It must therefore use nothing else from this module, and return plain values: (answer, error).
    """

    def open(self, version: str, options: bytes) -> tuple[bytes, str]:
        """Start the agent. The answer is the node's name, even if there is an error."""
        name = (os.environ.get("NODE_NAME", "").strip() or os.uname().nodename).encode()
        try:
            from samebits_daemon.dispatch.ray import messages

            if (found := messages.version()) != version:
                return name, f"it has samebits {found}, and this is samebits {version}"
            from samebits_daemon.dispatch.ray.actor import AgentEndpoint

            self.endpoint = AgentEndpoint(options)
        except ImportError as error:
            return name, f"samebits[runner] is not installed for {sys.executable} ({error})"
        except Exception as error:
            return name, f"its agent cannot start: {type(error).__name__}: {error}"
        return self.endpoint.agent.name.encode(errors="replace"), ""

    def call(self, method: str, arguments: bytes, *piece: bytes) -> tuple[bytes, str]:
        try:
            return self.endpoint.call(method, arguments, *piece), ""
        except Exception as error:
            return b"", str(error) or type(error).__name__


class SamebitsGpuReservation:
    """An actor that only holds a node's GPUs. Ray's own listings show it by this name."""

    def ready(self) -> tuple[bytes, str]:
        return ",".join(map(str, ray.get_gpu_ids())).encode(), ""


class Driver:
    def __init__(self, reply: Callable[[wire.Reply], None]) -> None:
        self._reply = reply
        self._agents: dict[str, Any] = {}
        self._cluster: Cluster | None = None
        self._embedded: list[Any] = []
        self._agent_class: Any = ray.remote(SamebitsAgent)
        self._reservation_class: Any = ray.remote(SamebitsGpuReservation)
        self._shared: dict[str, Any] = {}
        self._pieces = SharedPieces(ray.put)
        threading.Thread(target=self._expire_pieces, daemon=True).start()

    def handle(self, request: wire.AnyRequest) -> None:
        match request:
            case wire.Connect():
                self._connect(request)
                self._reply(wire.Reply(request.id))
            case wire.ListNodes() if self._embedded:
                self._list(request, self._embedded_members)
            case wire.ListNodes():  # calls to agents need no head, and must not wait for one
                arguments = request, self._members
                threading.Thread(target=self._list, args=arguments, daemon=True).start()
            case wire.StartAgent():
                agent = self._agents[request.agent] = self._agent_class.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(request.node_id, soft=False),
                    num_cpus=0,
                    max_restarts=0,
                    max_task_retries=0,
                    max_concurrency=_THREADS,
                    enable_task_events=False,
                ).remote()
                self._relay(request, agent.open.remote(request.version, request.options))
            case wire.ReserveGpus():
                holder = self._agents[request.agent] = self._reservation_class.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(request.node_id, soft=False),
                    num_cpus=0,
                    num_gpus=request.gpus,
                    max_restarts=0,
                ).remote()
                self._relay(request, holder.ready.remote())
            case wire.CallWithPiece():
                shared = self._pieces.reference(Piece(request.path, request.offset, request.length))
                agent = self._agents[request.agent]
                shared.add_done_callback(partial(self._call_with_piece, agent, request))
            case wire.Share():
                for key in request.drop:
                    del self._shared[key]
                try:
                    self._shared[request.key] = ray.put(request.data)
                except Exception:  # the object store is full, so each call carries a copy
                    self._shared[request.key] = request.data
            case wire.CallWithShared():
                agent, shared = self._agents[request.agent], self._shared[request.key]
                self._relay(request, agent.call.remote(request.method, request.arguments, shared))
            case wire.Call():
                agent = self._agents[request.agent]
                self._relay(request, agent.call.remote(request.method, request.arguments))
            case wire.StopAgent() if request.agent in self._agents:
                ray.kill(self._agents.pop(request.agent))

    def _call_with_piece(self, agent: Any, request: wire.Call, shared: Future[Any]) -> None:
        """Ray replaces the reference by its bytes, which the agent's node fetches itself."""
        try:
            call = agent.call.remote(request.method, request.arguments, shared.result())
            self._relay(request, call)
        except Exception as error:
            self._reply(_failure(request.id, error))

    def _expire_pieces(self) -> None:
        while True:
            time.sleep(KEPT_SECONDS / 4)
            self._pieces.expire()

    def _connect(self, request: wire.Connect) -> None:
        address = request.address
        if not address:
            self._cluster = Cluster()
            self._embedded = [self._add_node() for _ in range(1 + request.extra_nodes)]
            address = self._cluster.address
        # Ray puts the driver's folder on every worker's import path, where a user's `queue.py`
        # would shadow Python's.
        with contextlib.chdir(request.folder):
            ray.init(address=address, log_to_driver=False)

    def _add_node(self) -> Any:
        assert self._cluster is not None
        return self._cluster.add_node(**NODE_OPTIONS)  # type: ignore[arg-type]

    def _list(self, request: wire.Request, members: Callable[[], list[wire.RayNodeInfo]]) -> None:
        try:
            self._reply(wire.Reply(request.id, msgpack.encode(members())))
        except Exception as error:
            self._reply(_failure(request.id, error))

    def _embedded_members(self) -> list[wire.RayNodeInfo]:
        """List the embedded nodes, restarting any extra node that died or that Ray marked dead."""
        if dead := _dead_parts(self._embedded[0]):
            raise RuntimeError(f"the head's {min(dead)} has died")
        known = {node["NodeID"]: node for node in ray.nodes()}
        for index, node in enumerate(self._embedded):
            if _dead_parts(node) or not known[node.node_id]["Alive"]:
                if index == 0:
                    raise RuntimeError("the head's raylet does not answer")
                _kill(node)
                self._embedded[index] = self._add_node()
        host = known[self._embedded[0].node_id]["NodeManagerHostname"]
        return [wire.RayNodeInfo(node.node_id, host, i) for i, node in enumerate(self._embedded)]

    def _members(self) -> list[wire.RayNodeInfo]:
        own = ray.get_runtime_context().get_node_id()
        known = ray.nodes()
        if any(node["NodeID"] == own and not node["Alive"] for node in known):
            # our actors died with it
            raise RuntimeError("the node through which samebits joined has died")
        nodes = sorted(
            (node for node in known if node["Alive"]),
            key=lambda node: (node["NodeID"] != own, node["NodeManagerAddress"], node["NodeID"]),
        )
        return [
            wire.RayNodeInfo(
                n["NodeID"], n["NodeManagerHostname"], None, n["Resources"].get("GPU", 0)
            )
            for n in nodes
        ]

    def _relay(self, request: wire.Request, reference: Any) -> None:
        def finished(future: Future[tuple[bytes, str]]) -> None:
            try:
                self._reply(wire.Reply(request_id, *future.result()))
            except BaseException as error:
                self._reply(_failure(request_id, error))

        request_id = request.id
        reference.future().add_done_callback(finished)


def _dead_parts(node: Any) -> set[str]:
    return {kind for kind, _ in node.dead_processes()} & {"raylet", "gcs_server"}


def _kill(node: Any) -> None:
    """Kill a node and its raylet's children, which would otherwise stay for a minute."""
    for started in node.all_processes.get("raylet", ()):
        if started.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(started.process.pid).children():
                    child.kill()
    node.kill_all_processes(check_alive=False)


def _failure(request_id: int, error: BaseException) -> wire.Reply:
    if isinstance(error, ray.exceptions.ActorUnavailableError):  # Ray's message adds nothing
        return wire.Reply(request_id, error="the connection to its agent broke", fatal=True)
    text = str(error) + (f": {error.__cause__}" if error.__cause__ else "")
    # Ray's message for a dead actor has a line for each of its ids, and the cause comes last.
    lines = 1 if isinstance(error, ray.exceptions.ActorDiedError) else 6  # a version mismatch
    words = last_informative_lines(text.encode(errors="replace"), lines)
    return wire.Reply(request_id, error=f"{type(error).__name__}: {words}", fatal=True)


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    replies: queue.SimpleQueue[wire.Reply] = queue.SimpleQueue()

    def send() -> None:  # not from Ray's callbacks, which must not block
        with contextlib.suppress(OSError):
            while True:
                connection.send_bytes(msgpack.encode(replies.get()))

    threading.Thread(target=send, daemon=True).start()
    driver = Driver(replies.put)
    decoder = msgpack.Decoder(wire.AnyRequest)
    # Nodes are started from this thread, because they die with the thread that starts them.
    with contextlib.suppress(EOFError, OSError):
        while True:
            request = decoder.decode(connection.recv_bytes())
            try:
                driver.handle(request)
            except Exception as error:
                replies.put(_failure(request.id, error))
    ray.shutdown()  # so that a user's cluster records a job that finished


if __name__ == "__main__":
    main()
