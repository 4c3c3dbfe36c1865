"""The gRPC service. proto/samebits/v1/service.proto says what each call does."""

import dataclasses
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grpc import ServicerContext

from samebits._codes import code_of
from samebits._convert import from_proto, known_members, to_proto
from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError
from samebits.records import Check, Inventory, Kind, Severity, Status, SweepRequest
from samebits.v1 import service_pb2 as api
from samebits.v1.service_pb2_grpc import SamebitsServiceServicer
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.settings import Settings
from samebits_daemon.server.sweep_queue import SweepQueue
from samebits_daemon.server.watching import Watching
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning import make_plan
from samebits_daemon.sweep.sources import read_suite

log = logging.getLogger(__name__)

# A call holds a thread. Those that can last are capped, so that threads remain for the others.
MAX_WATCHES = 256
MAX_PROBES = 16
THREADS = MAX_WATCHES + MAX_PROBES + 32

_DEFAULT_PAGE, _MAX_PAGE = 100, 1000
_MAX_DETAILS = 2000  # bytes; they travel percent-encoded in a header, which clients cap at 8 KiB


class Servicer(SamebitsServiceServicer):
    def __init__(self, settings: Settings, store: Store, fleet: Fleet, queue: SweepQueue) -> None:
        self._settings = settings
        self._store = store
        self._fleet = fleet
        self._queue = queue
        self._watching = Watching(store)
        self._watches = _Slots(MAX_WATCHES, "watches")
        self._probes = _Slots(MAX_PROBES, "probes of the fleet")

    def StartSweep(
        self, request: api.StartSweepRequest, context: ServicerContext
    ) -> api.StartSweepResponse:
        with _answering(context):
            known_members(Check, request.request.checks)
            sweep = self._queue.submit(self._plan(from_proto(request.request, SweepRequest)))
            return api.StartSweepResponse(sweep=to_proto(sweep))

    def WatchSweep(
        self, request: api.WatchSweepRequest, context: ServicerContext
    ) -> Iterator[api.WatchSweepResponse]:
        gone = threading.Event()
        if not context.add_callback(gone.set):
            return
        with _answering(context), self._watches.taken():
            for sweep in self._watching.follow(_required(request.sweep_id), gone):
                yield api.WatchSweepResponse(sweep=to_proto(sweep))

    def GetSweep(
        self, request: api.GetSweepRequest, context: ServicerContext
    ) -> api.GetSweepResponse:
        with _answering(context):
            sweep = self._store.get_sweep(_required(request.sweep_id))
            return api.GetSweepResponse(sweep=to_proto(sweep))

    def ListSweeps(
        self, request: api.ListSweepsRequest, context: ServicerContext
    ) -> api.ListSweepsResponse:
        with _answering(context):
            sweeps, token = self._store.page_sweeps(_page_size(request), request.page_token)
            return api.ListSweepsResponse(
                sweeps=[to_proto(sweep) for sweep in sweeps], next_page_token=token
            )

    def CancelSweep(
        self, request: api.CancelSweepRequest, context: ServicerContext
    ) -> api.CancelSweepResponse:
        with _answering(context):
            sweep = self._queue.cancel(_required(request.sweep_id))
            return api.CancelSweepResponse(sweep=to_proto(sweep))

    def ListDevices(
        self, request: api.ListDevicesRequest, context: ServicerContext
    ) -> api.ListDevicesResponse:
        with _answering(context):
            if request.sweep_id:
                devices = self._store.list_devices(request.sweep_id)
            else:
                devices = list(self._discover().devices)
            return api.ListDevicesResponse(devices=[to_proto(d) for d in devices])

    def GetInventory(
        self, request: api.GetInventoryRequest, context: ServicerContext
    ) -> api.GetInventoryResponse:
        with _answering(context):
            return api.GetInventoryResponse(inventory=to_proto(self._discover()))

    def ListFindings(
        self, request: api.ListFindingsRequest, context: ServicerContext
    ) -> api.ListFindingsResponse:
        with _answering(context):
            sweep = self._store.get_sweep(_required(request.sweep_id))
            findings, token = self._store.page_findings(
                sweep.id,
                _page_size(request),
                request.page_token,
                kinds=known_members(Kind, request.kinds),
                severities=known_members(Severity, request.severities),
                **_common_filters(request),
            )
            return api.ListFindingsResponse(
                findings=[to_proto(finding) for finding in findings],
                next_page_token=token,
                sweep_id=sweep.id,
                revision=sweep.revision,
            )

    def ListObservations(
        self, request: api.ListObservationsRequest, context: ServicerContext
    ) -> api.ListObservationsResponse:
        with _answering(context):
            if request.gaps_only and request.statuses:
                raise InvalidRequestError("give gaps_only or statuses, not both")
            gaps = tuple(status for status in Status if status is not Status.OK)
            sweep = self._store.get_sweep(_required(request.sweep_id))
            observations, token = self._store.page_observations(
                sweep.id,
                _page_size(request),
                request.page_token,
                statuses=gaps if request.gaps_only else known_members(Status, request.statuses),
                **_common_filters(request),
            )
            return api.ListObservationsResponse(
                observations=[to_proto(one) for one in observations],
                next_page_token=token,
                sweep_id=sweep.id,
                revision=sweep.revision,
            )

    def _discover(self) -> Inventory:
        with self._probes.taken():
            inventory = self._fleet.discover()
        for unreached in inventory.unreached:
            log.warning("%s", unreached.reason)
        return inventory

    def _plan(self, request: SweepRequest) -> Plan:
        suites = _SuiteFiles(self._settings.suites)
        if not request.reference_device:
            request = dataclasses.replace(request, reference_device=self._settings.reference_device)
        return make_plan(request, self._store, suites=suites, configs=self._settings.configs)


class _SuiteFiles(Mapping[str, Suite]):
    """Reads a file when it is asked for: an edit needs no restart, and spoils no other suite."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = {file.stem: file for file in files}

    def __getitem__(self, name: str) -> Suite:
        return read_suite(self._files[name])

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


class _Slots:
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
def _answering(context: ServicerContext) -> Iterator[None]:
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


def _required(sweep_id: str) -> str:
    if not sweep_id:
        raise InvalidRequestError('name a sweep: its id, a unique prefix of that, or "latest"')
    return sweep_id


def _page_size(
    request: api.ListSweepsRequest | api.ListFindingsRequest | api.ListObservationsRequest,
) -> int:
    if not request.HasField("page_size"):
        return _DEFAULT_PAGE
    if request.page_size < 1:
        raise InvalidRequestError(f"page_size must be above 0, not {request.page_size}")
    return min(request.page_size, _MAX_PAGE)


def _common_filters(
    request: api.ListFindingsRequest | api.ListObservationsRequest,
) -> dict[str, Any]:
    return {
        "checks": known_members(Check, request.checks),
        "configs": tuple(request.configs),
        "devices": tuple(request.devices),
        "dtypes": tuple(request.dtypes),
        "match": tuple(request.match),
    }
