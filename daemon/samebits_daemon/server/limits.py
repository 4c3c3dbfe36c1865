"""The daemon's fixed limits. The configurable ones are under `[limits]` in the settings."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from samebits.errors import LimitError
from samebits.records import SweepRequest
from samebits_daemon.model.configs import matrix_size

REQUEST_BYTES = 1 << 20
LIST_ITEMS = 2000  # in any one list of a sweep's request
CONFIGS = 1024  # after expanding every matrix

# Each call holds a thread. Long calls are capped, so that threads remain for the others.
MAX_WATCHES = 1024
PROBES = 16
INQUIRIES = 16
CALLS = MAX_WATCHES + PROBES + INQUIRIES + 64  # of all kinds at once


class Slots:
    """A cap on the calls of one kind that may hold a thread at once."""

    def __init__(self, most: Callable[[], int], what: str) -> None:
        self._most, self._what = most, what
        self._taken = 0
        self._lock = threading.Lock()

    @contextmanager
    def taken(self) -> Iterator[None]:
        with self._lock:
            if self._taken >= (most := self._most()):
                raise LimitError(f"{most} {self._what} are open already: try again later")
            self._taken += 1
        try:
            yield
        finally:
            with self._lock:
                self._taken -= 1


def check_request_size(request: SweepRequest) -> None:
    """Reject an oversized request before planning it, which would take long."""
    for field in dataclasses.fields(request):
        items = getattr(request, field.name)
        if isinstance(items, tuple) and len(items) > LIST_ITEMS:
            raise LimitError(f"{field.name} holds {len(items):,} items; {LIST_ITEMS:,} is the most")
    configs = 0
    for text in request.configs:
        if (configs := configs + matrix_size(text)) > CONFIGS:
            raise LimitError(f"the request makes over {CONFIGS:,} configs, which is the most")
