"""The fleet's proxy for the agent on one Ray node."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec import msgpack

from samebits.records import Device, Inventory, Status
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.fleet import NodeLostError, RemoteNode, Room
from samebits_daemon.dispatch.node.agent import MESSAGE_BYTES, POLL_SECONDS
from samebits_daemon.dispatch.node.job import START_SECONDS
from samebits_daemon.dispatch.ray.compression import pack_job, unpack_batch
from samebits_daemon.dispatch.ray.driver_link import DriverLink
from samebits_daemon.dispatch.ray.gpu_reservation import ALL, Reservation
from samebits_daemon.dispatch.ray.messages import (
    AgentOptions,
    Call,
    CallWithPiece,
    CallWithShared,
    RayNodeInfo,
    Reply,
    StartAgent,
    version,
)
from samebits_daemon.dispatch.ray.shared_pieces import Piece
from samebits_daemon.dispatch.routines import Pending, pause
from samebits_daemon.messages import Batch, Job, Result

CALL_SECONDS = 60.0
AGENT_START_SECONDS = 120.0
TRANSFER_SECONDS = 300.0
PING_SECONDS = 5.0
_CLOSE_SECONDS = 5.0
_SHARED_FROM_BYTES = 16 << 10  # fewer tasks cost less to send than to fetch

Answer = TypeVar("Answer")


@dataclass
class _CardJob:
    """A job that starts only once the node's GPUs are reserved."""

    job: Job
    reserved: Future[str]
    due: Future[None] = field(default_factory=Future)  # once they are, or the node is lost
    started: str = ""  # the agent's id for it

    def wake(self, _reserved: object = None) -> None:
        with suppress(InvalidStateError):
            self.due.set_result(None)


class RayNode(RemoteNode):
    """Implements `Node`. Once lost it stays lost, and the next `discover` starts a new agent."""

    def __init__(self, link: DriverLink, member: RayNodeInfo, gpu_wait_seconds: float) -> None:
        self.name = member.host  # the fleet's name for it, unique once the fleet has set it
        self.own_name = ""  # what the node calls itself
        self.machine = ""
        self.failure = ""
        self.poll_seconds = POLL_SECONDS
        self._link = link
        self._node_id = member.node_id
        self._agent = uuid.uuid4().hex
        self._reservation = Reservation(link, member) if member.gpus else None
        self._gpus, self._gpu_wait_seconds = member.gpus, gpu_wait_seconds
        self._card_by_card = False  # whether each of Ray's GPUs is known to be one card
        self._card_jobs: dict[str, _CardJob] = {}
        self._mask_entries: dict[str, str] = {}  # by device
        # The calls that are under way, by job.
        self._receiving: dict[str, Future[Reply]] = {}
        self._finishing: dict[str, Future[Reply]] = {}

    def start_agent(self, options: AgentOptions) -> None:
        """Start the agent. If that fails, the node is lost and `failure` says why."""
        encoded = msgpack.encode(options)
        reply = self._link.ask(
            lambda number: StartAgent(number, self._agent, self._node_id, version(), encoded),
            AGENT_START_SECONDS,
            self._agent,
        )
        self.name = reply.answer.decode() or self.name
        if reply.error:
            self.stop_agent(reply.error)
        else:
            self.own_name = self.name

    def probe(self) -> Inventory:
        if self._reservation is not None:
            self._reservation.renew()
        self._mask_entries = {}
        self.machine = self._call("machine", str)
        # Up to three rounds of runners: every card at once, none, and each alone.
        found = self._call("probe", Inventory, self.name, seconds=4 * START_SECONDS + CALL_SECONDS)
        cards = {(d.vendor, d.torch_device) for d in found.devices if d.vendor != "cpu"}
        self._card_by_card = len(cards) == self._gpus and len({vendor for vendor, _ in cards}) == 1
        return found

    def cpu_runners(self, threads: int) -> int:
        return self._call("cpu_runners", int, threads)

    def room(self, memory_limit_gib: float | None) -> Room:
        return self._call("room", Room, memory_limit_gib)

    def missing(self, digests: Sequence[str]) -> list[str]:
        seconds = TRANSFER_SECONDS if digests else CALL_SECONDS  # the agent may read them all
        return self._call("missing", list[str], list(digests), seconds=seconds)

    def put(self, blobs: Sequence[bytes]) -> None:
        self._call("put", type(None), list(blobs), seconds=TRANSFER_SECONDS)

    def put_file(self, digest: str, path: str, size: int) -> None:
        path = str(Path(path).absolute())  # the driver changes folder
        for offset in range(0, size, MESSAGE_BYTES):
            piece = Piece(path, offset, MESSAGE_BYTES)
            self._call(
                "put_piece", type(None), digest, offset, size, seconds=TRANSFER_SECONDS, piece=piece
            )

    def start(self, job: Job, gpu_wait_seconds: float | None = None) -> str:
        if self._reservation is None or job.device.vendor == "cpu":
            return self._start(job)
        gpu = self._mask_entry(job.device) if self._card_by_card else ALL
        seconds = self._gpu_wait_seconds if gpu_wait_seconds is None else gpu_wait_seconds
        job_id = uuid.uuid4().hex
        card_job = self._card_jobs[job_id] = _CardJob(job, self._reservation.enter(gpu, seconds))
        card_job.reserved.add_done_callback(card_job.wake)
        return job_id

    def poll(self, job: str) -> Batch:
        if not isinstance(step := self.receive(job), Answers):
            pause(step)
            step = self.receive(job)
        return step.batch() if isinstance(step, Answers) else Batch((), {}, done=False)

    def receive(self, job: str) -> Answers | Pending:
        if (card_job := self._card_jobs.get(job)) is not None and not card_job.started:
            if not self.failure:  # else the call below raises
                if not card_job.reserved.done():
                    return card_job.due
                if why := card_job.reserved.result():
                    card = card_job.job.device.torch_device if self._card_by_card else "the GPUs"
                    reason = f"{card} of node {self.name} could not be reserved: {why}"
                    lost = Result(Status.LOST, reason)
                    return Answers.alike(lost, len(card_job.job.tasks), done=True)
            card_job.started = self._start(card_job.job)
        if (sent := self._receiving.get(job)) is None:
            # The agent answers when it has results. If it has none, it only shows that it is alive.
            waits = self.poll_seconds, CALL_SECONDS / 3
            seconds = CALL_SECONDS + int(self.poll_seconds)
            sent = self._send("poll", self._agents_id(job), *waits, seconds=seconds)
            self._receiving[job] = sent
        if not sent.done():
            return sent
        self._receiving.pop(job, None)
        return unpack_batch(self._answer(sent, bytes))

    def get(self, job: str, digests: Sequence[str]) -> list[bytes]:
        job = self._agents_id(job)
        return self._call("get", list[bytes], job, list(digests), seconds=TRANSFER_SECONDS)

    def get_piece(self, job: str, digest: str, offset: int) -> tuple[bytes, int]:
        arguments = self._agents_id(job), digest, offset
        return self._call("get_piece", tuple[bytes, int], *arguments, seconds=TRANSFER_SECONDS)

    def finishing(self, job: str) -> Future[Reply]:
        if (sent := self._finishing.get(job)) is None:
            sent = self._finishing[job] = self._send("finish", self._agents_id(job))
        return sent

    def finish(self, job: str) -> None:
        self._receiving.pop(job, None)
        try:
            self._answer(self.finishing(job), type(None))
        finally:
            self._finishing.pop(job, None)
            if self._card_jobs.pop(job, None) is not None and self._reservation is not None:
                self._reservation.leave()

    def close(self) -> None:
        self._call("close", type(None), seconds=_CLOSE_SECONDS)
        self.stop_agent("the fleet was closed")

    def stop_agent(self, why: str) -> None:
        if not self.failure:
            self.failure = why
            self._link.stop_agent(self._agent, why)
            for card_job in list(self._card_jobs.values()):
                card_job.wake()

    def _mask_entry(self, card: Device) -> str:
        if card.id not in self._mask_entries:
            self._mask_entries[card.id] = self._call("mask_entry", str, card)
        return self._mask_entries[card.id]

    def _start(self, job: Job) -> str:
        job, tasks = pack_job(job)
        if len(tasks) < _SHARED_FROM_BYTES:
            return self._call("start", str, job, bytes(tasks))
        with self._link.sharing(tasks) as key:
            started = self._send("start", job, b"", kind=CallWithShared, more=(key,))
        return self._answer(started, str)

    def _agents_id(self, job: str) -> str:
        return self._card_jobs[job].started if job in self._card_jobs else job

    def _call(
        self,
        method: str,
        answer: type[Answer],
        *arguments: Any,
        seconds: float = 0,
        piece: Piece | None = None,
    ) -> Answer:
        kind = CallWithPiece if piece else Call
        sent = self._send(method, *arguments, seconds=seconds, kind=kind, more=piece or ())
        if seconds > CALL_SECONDS:
            # Ping the agent during a long call, so that a hang is noticed within CALL_SECONDS.
            while not wait([sent], PING_SECONDS).done:
                with suppress(NodeLostError):  # which fails the long call too
                    self.missing([])
        return self._answer(sent, answer)

    def _send(
        self,
        method: str,
        *arguments: Any,
        seconds: float = 0,
        kind: Callable[..., Call] = Call,
        more: Sequence[Any] = (),
    ) -> Future[Reply]:
        if self.failure:
            raise self._lost()
        fields = self._agent, method, msgpack.encode(arguments)
        return self._link.send(
            lambda n: kind(n, *fields, *more), seconds or CALL_SECONDS, self._agent
        )

    def _answer(self, sent: Future[Reply], answer: type[Answer]) -> Answer:
        reply = sent.result()
        if not reply.error:
            return msgpack.decode(reply.answer, type=answer)
        if not reply.fatal:
            raise NodeLostError(reply.error)
        self.stop_agent(reply.error)
        raise self._lost()

    def _lost(self) -> NodeLostError:
        return NodeLostError(f"node {self.name} was lost: {self.failure}")
