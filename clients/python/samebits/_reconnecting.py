"""When a client tries again, and for how long: the same for the blocking and the asyncio one."""

import logging
import math
import time

from samebits._endpoint import Endpoint, InterruptionError
from samebits.records import Sweep

log = logging.getLogger("samebits")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Retries:
    """The attempts at one call that is safe to repeat."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._deadline, self._pause = math.inf, _FIRST_PAUSE

    def pause_after(self, error: InterruptionError) -> float:
        """The seconds until the next attempt. Raises the error if there is to be none."""
        endpoint, now = self._endpoint, time.monotonic()
        seconds = endpoint.reconnect_seconds
        if endpoint.closed or not endpoint.reached or not seconds:
            raise error
        if self._deadline == math.inf:
            self._deadline = now + min(seconds, 1e12)
            log.warning("%s; trying again for up to %g s", error, seconds)
        if now >= self._deadline:
            raise InterruptionError(f"gave up after {seconds:g} s: {error}") from None
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return min(pause, self._deadline - now)


class SubmitRetries(Retries):
    def pause_after(self, error: InterruptionError) -> float:
        if error.by_store:  # the daemon is there, and has said what is wrong
            raise error
        return super().pause_after(error)


class WatchRetries(Retries):
    """The state of one `watch_sweep`, kept across reconnections."""

    def __init__(self, endpoint: Endpoint, sweep_id: str) -> None:
        super().__init__(endpoint)
        self.sweep_id = sweep_id
        self.finished = False
        self._revision = -1

    def is_update(self, sweep: Sweep) -> bool:
        self.sweep_id = sweep.id  # "latest" may be another sweep by the next stream
        self.finished, self._endpoint.reached = sweep.state.finished, True
        self._deadline, self._pause = math.inf, _FIRST_PAUSE
        news = self.finished or sweep.revision > self._revision
        self._revision = max(self._revision, sweep.revision)
        return news

    def require_finished(self) -> None:
        """Call this when a stream ends. It raises if the sweep has not finished."""
        if not self.finished:
            raise InterruptionError(f"the daemon at {self._endpoint.address} ended the watch")
