"""What every call has to hand, and how it fails."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grpc import ServicerContext

from samebits._codes import code_of
from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.server.scheduler import Scheduler
from samebits_daemon.server.settings import Settings
from samebits_daemon.server.sweep_queue import SweepQueue
from samebits_daemon.server.watching import Watching
from samebits_daemon.store import Store

log = logging.getLogger(__name__)

# A call holds a thread. Those that can last are capped, so that threads remain for the others.
MAX_WATCHES = 256
MAX_PROBES = 16
MAX_INQUIRIES = 16
THREADS = MAX_WATCHES + MAX_PROBES + MAX_INQUIRIES + 32

_MAX_DETAILS = 2000  # bytes; they travel percent-encoded in a header, which clients cap at 8 KiB


class Calls:
    def __init__(
        self,
        settings: Callable[[], Settings],
        store: Store,
        fleet: Fleet,
        queue: SweepQueue,
        scheduler: Scheduler,
    ) -> None:
        self._settings = settings  # those in force now
        self._store = store
        self._fleet = fleet
        self._queue = queue
        self._scheduler = scheduler
        self._watching = Watching(store)
        self._watches = Slots(MAX_WATCHES, "watches")
        self._probes = Slots(MAX_PROBES, "probes of the fleet")
        self._inquiries = Slots(MAX_INQUIRIES, "inquiries")


class Slots:
    """A cap on the calls of one kind that may hold a thread at once."""

    def __init__(self, count: int, what: str) -> None:
        self._free = threading.Semaphore(count)
        self._refusal = f"{count} {what} are open already: try again later"

    @contextmanager
    def taken(self) -> Iterator[None]:
        if not self._free.acquire(blocking=False):
            raise UnavailableError(self._refusal)
        try:
            yield
        finally:
            self._free.release()


@contextmanager
def answering(context: ServicerContext) -> Iterator[None]:
    """Turns an exception into the call's status."""
    try:
        yield
    except SamebitsError as error:
        context.abort(code_of(error), _shortened(str(error)))
    except Exception as error:
        log.exception("a call failed")
        context.abort(code_of(error), f"internal error ({type(error).__name__}): see its log")


def _shortened(text: str) -> str:
    encoded = text.encode(errors="backslashreplace")
    ellipsis = "..." if len(encoded) > _MAX_DETAILS else ""
    return encoded[:_MAX_DETAILS].decode(errors="ignore") + ellipsis


def required(sweep_id: str) -> str:
    if not sweep_id:
        raise InvalidRequestError('name a sweep: its id, a unique prefix of that, or "latest"')
    return sweep_id
