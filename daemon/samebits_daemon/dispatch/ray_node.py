"""A node agent on a Ray node, seen from the fleet."""

import uuid
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import msgpack

from samebits_daemon.dispatch.agent import MESSAGE_BYTES
from samebits_daemon.dispatch.fleet import Inventory, NodeLostError
from samebits_daemon.dispatch.job import START_SECONDS
from samebits_daemon.dispatch.ray_link import DriverLink
from samebits_daemon.dispatch.ray_messages import Call, Hire, Member, Opening, version
from samebits_daemon.messages import Batch, Job

CALL_SECONDS = 60.0
HIRE_SECONDS = 120.0
TRANSFER_SECONDS = 300.0
_CLOSE_SECONDS = 5.0

Answer = TypeVar("Answer")


class RayNode:
    """A `Node`. One that is lost stays lost: the next `discover` hires another agent."""

    def __init__(self, link: DriverLink, member: Member) -> None:
        self.name = member.host  # the fleet's name for it, unique once the fleet has set it
        self.own_name = ""  # what the node calls itself
        self.failure = ""
        self._link = link
        self._node_id = member.node_id
        self._agent = uuid.uuid4().hex

    def hire(self, opening: Opening) -> None:
        """Start the agent. If that fails, the node is lost and `failure` says why."""
        encoded = msgpack.encode(opening)
        reply = self._link.ask(
            lambda number: Hire(number, self._agent, self._node_id, version(), encoded),
            HIRE_SECONDS,
            self._agent,
        )
        self.name = reply.answer.decode() or self.name
        if reply.error:
            self.dismiss(reply.error)
        else:
            self.own_name = self.name

    def probe(self) -> Inventory:
        return self._call("probe", Inventory, self.name, seconds=2 * START_SECONDS + CALL_SECONDS)

    def missing(self, digests: Sequence[str]) -> list[str]:
        return self._call("missing", list[str], list(digests))

    def put(self, blobs: Sequence[bytes]) -> None:
        portion: list[bytes] = []
        size = 0
        for blob in blobs:
            if portion and size + len(blob) > MESSAGE_BYTES:
                self._call("put", type(None), portion, seconds=TRANSFER_SECONDS)
                portion, size = [], 0
            portion.append(blob)
            size += len(blob)
        if portion:
            self._call("put", type(None), portion, seconds=TRANSFER_SECONDS)

    def start(self, job: Job) -> str:
        return self._call("start", str, job)

    def poll(self, job: str) -> Batch:
        return self._call("poll", Batch, job)

    def get(self, job: str, digests: Sequence[str]) -> list[bytes]:
        return self._call("get", list[bytes], job, list(digests), seconds=TRANSFER_SECONDS)

    def finish(self, job: str) -> None:
        self._call("finish", type(None), job)

    def close(self) -> None:
        self._call("close", type(None), seconds=_CLOSE_SECONDS)
        self.dismiss("the fleet was closed")

    def dismiss(self, why: str) -> None:
        if not self.failure:
            self.failure = why
            self._link.dismiss(self._agent, why)

    def _call(self, method: str, kind: type[Answer], *arguments: Any, seconds: float = 0) -> Answer:
        if not self.failure:
            encoded = msgpack.encode(arguments)
            reply = self._link.ask(
                lambda number: Call(number, self._agent, method, encoded),
                seconds or CALL_SECONDS,
                self._agent,
            )
            if not reply.error:
                return msgpack.decode(reply.answer, type=kind)
            if not reply.fatal:
                raise NodeLostError(reply.error)
            self.dismiss(reply.error)
        raise NodeLostError(f"node {self.name} was lost: {self.failure}")
