"""The calls about baselines, waivers and suspects."""

from grpc import ServicerContext

from samebits._convert import from_proto, known_members, to_proto
from samebits.errors import InvalidRequestError
from samebits.records import Kind, Waiver
from samebits.v1 import service_pb2 as api
from samebits_daemon.model.names import unknown
from samebits_daemon.server.api.service_base import ServiceBase, errors_as_status, required
from samebits_daemon.sweep.baseline.service import diff_sweeps


class MonitoringCalls(ServiceBase):
    def DiffSweeps(
        self, request: api.DiffSweepsRequest, context: ServicerContext
    ) -> api.DiffSweepsResponse:
        with errors_as_status(context), self._inquiries.taken():
            diff = diff_sweeps(self._store, required(request.before), required(request.after))
            return api.DiffSweepsResponse(diff=to_proto(diff))

    def GetDiff(self, request: api.GetDiffRequest, context: ServicerContext) -> api.GetDiffResponse:
        with errors_as_status(context):
            diff = self._store.baselines.get_diff(required(request.sweep_id))
            return api.GetDiffResponse(diff=to_proto(diff) if diff else None)

    def ListBaselines(
        self, request: api.ListBaselinesRequest, context: ServicerContext
    ) -> api.ListBaselinesResponse:
        with errors_as_status(context):
            return api.ListBaselinesResponse(
                baselines=map(to_proto, self._store.baselines.list_baselines())
            )

    def PinBaseline(
        self, request: api.PinBaselineRequest, context: ServicerContext
    ) -> api.PinBaselineResponse:
        with errors_as_status(context):
            known = ["adhoc", *(schedule.name for schedule in self._settings().schedules)]
            if request.schedule and request.schedule not in known:
                raise unknown("schedule", request.schedule, known)
            baseline = self._store.baselines.pin_baseline(
                required(request.sweep_id), schedule=request.schedule
            )
            return api.PinBaselineResponse(baseline=to_proto(baseline))

    def UnpinBaseline(
        self, request: api.UnpinBaselineRequest, context: ServicerContext
    ) -> api.UnpinBaselineResponse:
        with errors_as_status(context):
            baseline = self._store.baselines.unpin_baseline(request.schedule)
            return api.UnpinBaselineResponse(baseline=to_proto(baseline))

    def ListWaivers(
        self, request: api.ListWaiversRequest, context: ServicerContext
    ) -> api.ListWaiversResponse:
        with errors_as_status(context):
            return api.ListWaiversResponse(
                waivers=map(to_proto, self._store.waivers.list_waivers())
            )

    def AddWaiver(
        self, request: api.AddWaiverRequest, context: ServicerContext
    ) -> api.AddWaiverResponse:
        with errors_as_status(context):
            if not request.waiver.HasField("expires_at"):
                raise InvalidRequestError("a waiver needs an expiry")
            asked = from_proto(request.waiver, Waiver)
            waiver = self._store.waivers.add_waiver(
                asked.reason,
                asked.expires_at,
                findings=asked.findings,
                kinds=known_members(Kind, request.waiver.kinds),
                match=asked.match,
                configs=asked.configs,
                devices=asked.devices,
            )
            return api.AddWaiverResponse(waiver=to_proto(waiver))

    def RemoveWaiver(
        self, request: api.RemoveWaiverRequest, context: ServicerContext
    ) -> api.RemoveWaiverResponse:
        with errors_as_status(context):
            waiver = self._store.waivers.remove_waiver(request.waiver_id)
            return api.RemoveWaiverResponse(waiver=to_proto(waiver))

    def ListSuspects(
        self, request: api.ListSuspectsRequest, context: ServicerContext
    ) -> api.ListSuspectsResponse:
        with errors_as_status(context):
            return api.ListSuspectsResponse(
                suspects=map(to_proto, self._store.suspects.list_suspects())
            )
