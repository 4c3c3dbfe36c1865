"""The calls about schedules."""

from grpc import ServicerContext

from samebits._convert import to_proto
from samebits.errors import InvalidRequestError
from samebits.v1 import service_pb2 as api
from samebits_daemon.server.api.service_base import ServiceBase, errors_as_status


class ScheduleCalls(ServiceBase):
    def ListSchedules(
        self, request: api.ListSchedulesRequest, context: ServicerContext
    ) -> api.ListSchedulesResponse:
        with errors_as_status(context):
            return api.ListSchedulesResponse(schedules=map(to_proto, self._scheduler.schedules()))

    def TriggerSchedule(
        self, request: api.TriggerScheduleRequest, context: ServicerContext
    ) -> api.TriggerScheduleResponse:
        with errors_as_status(context):
            if not request.name:
                raise InvalidRequestError("name a schedule")
            sweep = self._scheduler.trigger(request.name)
            return api.TriggerScheduleResponse(sweep=to_proto(sweep))
