"""The gRPC service, put together from its calls."""

from samebits.v1.service_pb2_grpc import SamebitsServiceServicer
from samebits_daemon.server.api.inquiries import InquiryCalls
from samebits_daemon.server.api.monitoring import MonitoringCalls
from samebits_daemon.server.api.schedules import ScheduleCalls
from samebits_daemon.server.api.sweeps import SweepCalls


class Servicer(SweepCalls, MonitoringCalls, ScheduleCalls, InquiryCalls, SamebitsServiceServicer):
    pass
