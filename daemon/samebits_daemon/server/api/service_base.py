"""The base class of the gRPC calls, and how their errors become status codes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from grpc import ServicerContext

from samebits._codes import code_of
from samebits.errors import InvalidRequestError, SamebitsError
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.server.api.sweep_watcher import SweepWatcher
from samebits_daemon.server.limits import INQUIRIES, PROBES, Slots
from samebits_daemon.server.reloading import LiveSettings
from samebits_daemon.server.scheduling.scheduler import Scheduler
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.store import Store

log = logging.getLogger(__name__)

_MAX_DETAILS = 2000  # bytes; they travel percent-encoded in a header, which clients cap at 8 KiB


class ServiceBase:
    def __init__(
        self,
        settings: LiveSettings,
        store: Store,
        fleet: Fleet,
        queue: SweepQueue,
        scheduler: Scheduler,
    ) -> None:
        self._settings = settings  # call it for the current settings
        self._store = store
        self._fleet = fleet
        self._queue = queue
        self._scheduler = scheduler
        self._watching = SweepWatcher(store)
        self._watches = Slots(lambda: settings().limits.watches, "watches")
        self._probes = Slots(lambda: PROBES, "probes of the fleet")
        self._inquiries = Slots(lambda: INQUIRIES, "inquiries and diffs")


@contextmanager
def errors_as_status(context: ServicerContext) -> Iterator[None]:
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
