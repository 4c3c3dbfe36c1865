"""The calls that start, follow and read sweeps."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from grpc import ServicerContext

from samebits._convert import from_proto, known_members, to_proto
from samebits.errors import InvalidRequestError
from samebits.records import Check, Inventory, Kind, Severity, Status, Sweep, SweepRequest
from samebits.v1 import service_pb2 as api
from samebits_daemon.server.api.service_base import ServiceBase, errors_as_status, required
from samebits_daemon.server.api.submissions import submit_once
from samebits_daemon.server.plans import plan_for
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.filters import resolve_filters

log = logging.getLogger(__name__)

_DEFAULT_PAGE, _MAX_PAGE = 100, 1000

_STALE_SETTINGS = (
    "The daemon's last reload failed, so it runs on older settings. Its log says why: mend the"
    " file, and send SIGHUP again."
)


class SweepCalls(ServiceBase):
    def StartSweep(
        self, request: api.StartSweepRequest, context: ServicerContext
    ) -> api.StartSweepResponse:
        with errors_as_status(context):
            known_members(Check, request.request.checks)
            asked = from_proto(request.request, SweepRequest)
            plan = partial(plan_for, asked, self._settings(), self._store)
            sweep = submit_once(self._store, self._queue, request.request_id, asked, plan)
            return api.StartSweepResponse(sweep=to_proto(sweep))

    def WatchSweep(
        self, request: api.WatchSweepRequest, context: ServicerContext
    ) -> Iterator[api.WatchSweepResponse]:
        gone = threading.Event()
        if not context.add_callback(gone.set):
            return
        with errors_as_status(context), self._watches.taken():
            for sweep in self._watching.follow(required(request.sweep_id), gone):
                yield api.WatchSweepResponse(sweep=to_proto(sweep))

    def GetSweep(
        self, request: api.GetSweepRequest, context: ServicerContext
    ) -> api.GetSweepResponse:
        with errors_as_status(context):
            sweep = self._store.sweeps.get_sweep(required(request.sweep_id))
            return api.GetSweepResponse(sweep=to_proto(sweep))

    def ListSweeps(
        self, request: api.ListSweepsRequest, context: ServicerContext
    ) -> api.ListSweepsResponse:
        with errors_as_status(context):
            sweeps, token = self._store.sweeps.page_sweeps(_page_size(request), request.page_token)
            return api.ListSweepsResponse(
                sweeps=[to_proto(sweep) for sweep in sweeps], next_page_token=token
            )

    def CancelSweep(
        self, request: api.CancelSweepRequest, context: ServicerContext
    ) -> api.CancelSweepResponse:
        with errors_as_status(context):
            sweep = self._queue.cancel(required(request.sweep_id))
            return api.CancelSweepResponse(sweep=to_proto(sweep))

    def ListDevices(
        self, request: api.ListDevicesRequest, context: ServicerContext
    ) -> api.ListDevicesResponse:
        with errors_as_status(context):
            if request.sweep_id:
                devices = self._store.sweeps.list_devices(request.sweep_id)
            else:
                devices = list(self._discover().devices)
            return api.ListDevicesResponse(devices=[to_proto(d) for d in devices])

    def GetInventory(
        self, request: api.GetInventoryRequest, context: ServicerContext
    ) -> api.GetInventoryResponse:
        with errors_as_status(context):
            return api.GetInventoryResponse(inventory=to_proto(self._discover()))

    def ListFindings(
        self, request: api.ListFindingsRequest, context: ServicerContext
    ) -> api.ListFindingsResponse:
        with errors_as_status(context):
            sweep = self._store.sweeps.get_sweep(required(request.sweep_id))
            findings, token = self._store.findings.page_findings(
                sweep.id,
                _page_size(request),
                request.page_token,
                kinds=known_members(Kind, request.kinds),
                severities=known_members(Severity, request.severities),
                **_common_filters(self._store, sweep, request),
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
        with errors_as_status(context):
            if request.gaps_only and request.statuses:
                raise InvalidRequestError("give gaps_only or statuses, not both")
            gaps = tuple(status for status in Status if status is not Status.OK)
            sweep = self._store.sweeps.get_sweep(required(request.sweep_id))
            observations, token = self._store.observations.page_observations(
                sweep.id,
                _page_size(request),
                request.page_token,
                statuses=gaps if request.gaps_only else known_members(Status, request.statuses),
                **_common_filters(self._store, sweep, request),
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
        if self._settings.reloaded:
            return inventory
        return replace(inventory, notes=(*inventory.notes, _STALE_SETTINGS))


def _page_size(
    request: api.ListSweepsRequest | api.ListFindingsRequest | api.ListObservationsRequest,
) -> int:
    if not request.HasField("page_size"):
        return _DEFAULT_PAGE
    if request.page_size < 1:
        raise InvalidRequestError(f"page_size must be above 0, not {request.page_size}")
    return min(request.page_size, _MAX_PAGE)


def _common_filters(
    store: Store, sweep: Sweep, request: api.ListFindingsRequest | api.ListObservationsRequest
) -> dict[str, Any]:
    names = {name: getattr(request, name) for name in ("configs", "devices", "dtypes", "match")}
    return {
        "checks": known_members(Check, request.checks),
        **resolve_filters(store, sweep, **names),
    }
