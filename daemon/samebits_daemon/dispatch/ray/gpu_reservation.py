"""Reserves a node's GPUs in Ray while they are in use, so that Ray puts no other work on them.

Ray cannot be asked for a particular GPU, but it tells an actor which one it got. So if Ray's GPUs
match the node's cards, we start one actor for each GPU, and a card can be used once any actor has
it. Otherwise one actor asks for all the GPUs.
"""

import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from samebits_daemon.dispatch.ray.driver_link import DriverLink
from samebits_daemon.dispatch.ray.messages import RayNodeInfo, Reply, ReserveGpus

WAIT_SECONDS = 300.0
LINGER_SECONDS = 3.0  # so that no other Ray job gets the GPUs between two jobs of a sweep
SETTLE_SECONDS = 3.0  # time for actors that were requested together to start one by one
_START_SECONDS = 120.0
ALL = ""  # used instead of a GPU id to mean all the GPUs


class _Claim:
    """One attempt to reserve the GPUs. It keeps those that it gets until it is released."""

    def __init__(
        self, link: DriverLink, member: RayNodeInfo, shares: Sequence[float], wait_seconds: float
    ) -> None:
        self._link, self._member = link, member
        self._wait_seconds = min(wait_seconds, threading.TIMEOUT_MAX / 2)
        self._holders = [uuid.uuid4().hex for _ in shares]
        self._pending = set(self._holders)
        self._given: set[str] = set()  # Ray's ids
        self._answered_at = 0.0
        self._refusal = ""  # why the remaining GPUs were not reserved
        self._outcomes: dict[str, Future[str]] = {}
        self._changed = threading.Condition()
        for holder, share in zip(self._holders, shares, strict=True):
            asked = self._ask(holder, share, self._wait_seconds + 2 * _START_SECONDS)
            asked.add_done_callback(partial(self._hold, holder))
        threading.Thread(target=self._give_up_in_time, daemon=True).start()

    @property
    def whole(self) -> bool:
        return ALL in self._given

    def outcome(self, gpu: str) -> Future[str]:
        with self._changed:
            outcome = self._outcomes.setdefault(gpu, Future())
            self._tell()
            return outcome

    def release(self) -> None:
        self._refuse("they are no longer wanted")
        for holder in self._holders:
            self._link.stop_agent(holder, self._refusal)

    def _ask(self, holder: str, gpus: float, seconds: float) -> Future[Reply]:
        node_id = self._member.node_id
        return self._link.send(lambda n: ReserveGpus(n, holder, node_id, gpus), seconds, holder)

    def _hold(self, holder: str, asked: Future[Reply]) -> None:
        reply = asked.result()
        with self._changed:
            if reply.error or self._refusal:
                self._refuse(reply.error)
                self._link.stop_agent(
                    holder, self._refusal
                )  # it may have started after the refusal
                return
            self._pending.remove(holder)
            self._given.update(filter(None, reply.answer.decode().split(",")))
            if not self._pending:
                self._given.add(ALL)
            self._answered_at = time.monotonic()
            self._tell()

    def _give_up_in_time(self) -> None:
        if self._ends_within(self._wait_seconds):
            return
        # An actor that waits for a GPU looks like one that is slow to start. To rule out slowness,
        # start another that needs no GPU, and wait until it is up.
        control_actor = uuid.uuid4().hex
        reply = self._ask(control_actor, 0, _START_SECONDS).result()
        self._link.stop_agent(control_actor, "it has answered")
        self._answered_at = time.monotonic()
        while (left := self._answered_at + SETTLE_SECONDS - time.monotonic()) > 0:
            if self._ends_within(left):
                return
        held = f"still in use by other Ray jobs after {self._wait_seconds:g} s"
        self._refuse(reply.error or (held if self._wait_seconds else "in use by other Ray jobs"))

    def _ends_within(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.whole or bool(self._refusal), seconds)

    def _refuse(self, why: str) -> None:
        with self._changed:
            if not self._refusal:
                self._refusal = why
                for holder in list(self._pending):
                    self._link.stop_agent(holder, why)
                self._tell()

    def _tell(self) -> None:
        for gpu, outcome in self._outcomes.items():
            given = self.whole or gpu in self._given
            if not outcome.done() and (given or self._refusal):
                outcome.set_result("" if given else self._refusal)
        self._changed.notify_all()


class Reservation:
    def __init__(self, link: DriverLink, member: RayNodeInfo) -> None:
        self._link, self._member = link, member
        self._lock = threading.Lock()
        self._users = 0
        self._claim: _Claim | None = None
        self._outcomes: dict[str, Future[str]] = {}  # the latest for each GPU
        self._timer: threading.Timer | None = None

    def enter(self, gpu: str, wait_seconds: float) -> Future[str]:
        """Reserve a GPU. The future gives an empty string, or why it failed. Then call `leave`."""
        with self._lock:
            self._users += 1
            earlier = self._outcomes.get(gpu)
            if earlier is not None and earlier.done() and earlier.result():
                return earlier
            if self._claim is None:
                count = self._member.gpus
                shares = [count] if gpu == ALL else [1.0] * int(count)
                self._claim = _Claim(self._link, self._member, shares, wait_seconds)
            self._outcomes[gpu] = self._claim.outcome(gpu)
            return self._outcomes[gpu]

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(LINGER_SECONDS, self._release_if_idle)
            self._timer.daemon = True
            self._timer.start()

    def renew(self) -> None:
        """Forget earlier failures. They are kept so that a sweep waits once, not for each job."""
        with self._lock:
            if not self._users:
                self._outcomes = {}
                if self._claim is not None and not self._claim.whole:
                    self._release()

    def _release_if_idle(self) -> None:
        with self._lock:
            if not self._users:
                self._release()

    def _release(self) -> None:
        # A wait that we abandoned does not count as a failure.
        self._outcomes = {gpu: each for gpu, each in self._outcomes.items() if each.done()}
        if self._claim is not None:
            self._claim.release()
            self._claim = None
