"""Holds a node's GPUs in Ray while its cards are in use, so that Ray puts no other work on them.

Ray cannot be asked for a particular GPU, so it is all of them or none.
"""

import threading
import uuid
from concurrent.futures import Future

from samebits_daemon.dispatch.ray_link import DriverLink
from samebits_daemon.dispatch.ray_messages import Member, Reserve

WAIT_SECONDS = 300.0
LINGER_SECONDS = 3.0  # so that nothing slips in between one job of a sweep and the next


class Reservation:
    def __init__(self, link: DriverLink, member: Member, wait_seconds: float) -> None:
        self._link, self._member, self._wait_seconds = link, member, wait_seconds
        self._lock = threading.Lock()
        self._users = 0
        self._holder = ""  # the actor that holds the GPUs, or waits for them
        self._outcome: Future[str] | None = None
        self._timer: threading.Timer | None = None

    def enter(self) -> Future[str]:
        """Comes to "" once the GPUs are held, or to why they are not. Follow it with `leave`."""
        with self._lock:
            self._users += 1
            if self._outcome is None:
                self._holder, self._outcome = uuid.uuid4().hex, Future()
                arguments = self._holder, self._outcome
                threading.Thread(target=self._reserve, args=arguments, daemon=True).start()
            return self._outcome

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(LINGER_SECONDS, self._release_if_idle)
            self._timer.daemon = True
            self._timer.start()

    def renew(self) -> None:
        """Forget a refusal. Until then it stands, so that a sweep waits once and not per job."""
        with self._lock:
            if self._refused():
                self._outcome = None

    def _refused(self) -> bool:
        return self._outcome is not None and self._outcome.done() and bool(self._outcome.result())

    def _release_if_idle(self) -> None:
        with self._lock:
            if not self._users and self._outcome is not None and not self._refused():
                self._link.dismiss(self._holder, "they are no longer wanted")
                self._outcome = None

    def _reserve(self, holder: str, outcome: Future[str]) -> None:
        member = self._member
        reply = self._link.ask(
            lambda number: Reserve(number, holder, member.node_id, member.gpus),
            self._wait_seconds,
            holder,
        )
        why = reply.error
        if reply.late:
            why = f"other Ray jobs still held some after {self._wait_seconds:g} s"
        if why or self._outcome is not outcome:
            self._link.dismiss(holder, why)
        outcome.set_result(why)
