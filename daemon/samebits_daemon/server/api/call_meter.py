"""Counts and times gRPC calls, and logs those that fail."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from grpc import StatusCode
from prometheus_client import Counter, Histogram, Metric
from prometheus_client.registry import Collector

from samebits.v1 import service_pb2
from samebits_daemon.server.logs import hiding

log = logging.getLogger(__name__)

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["SamebitsService"]
# A caller can send any method name, so only these become labels.
_METHODS = {f"/{_SERVICE.full_name}/{method.name}": method.name for method in _SERVICE.methods} | {
    "/grpc.health.v1.Health/Check": "Health",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": "Reflection",
}
_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)
_LEVELS = {
    StatusCode.CANCELLED: logging.INFO,  # a watcher may leave when it likes
    StatusCode.INTERNAL: logging.ERROR,
    StatusCode.UNAVAILABLE: logging.ERROR,
    StatusCode.UNKNOWN: logging.ERROR,
}
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class CallMeter(grpc.ServerInterceptor, Collector):
    """List it before the guard, so that it also counts the calls that are refused."""

    def __init__(self) -> None:
        self._calls = Counter(
            "samebits_grpc_calls",
            "gRPC calls that have ended, by their status code.",
            ["method", "code"],
            registry=None,
        )
        self._seconds = Histogram(
            "samebits_grpc_call_duration_seconds",
            "How long gRPC calls took. A stream counts until it ends.",
            ["method"],
            buckets=_SECONDS,
            registry=None,
        )

    def collect(self) -> Iterable[Metric]:
        for family in (*self._calls.collect(), *self._seconds.collect()):
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
            yield family

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Any],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = continuation(details) or grpc.stream_stream_rpc_method_handler(_no_such_method)
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        behaviour = getattr(handler, kind)
        if getattr(behaviour, "experimental_non_blocking", False):
            return handler  # a health watch; if wrapped, it would hold a thread
        metered = partial(self._metered, _METHODS.get(details.method, "unknown"))

        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            with metered(context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with metered(context):
                yield from behaviour(request, context)

        return getattr(grpc, f"{kind}_rpc_method_handler")(
            stream if handler.response_streaming else answer,
            handler.request_deserializer,
            handler.response_serializer,
        )

    @contextmanager
    def _metered(self, method: str, context: Any) -> Iterator[None]:
        started, peer, raised = time.monotonic(), context.peer(), False
        authorization = str(dict(context.invocation_metadata()).get("authorization", ""))
        try:
            yield
        except Exception:
            raised = True
            raise
        finally:
            code, seconds = _code(context, raised), time.monotonic() - started
            if code is not StatusCode.OK:
                # The answer may quote the request, and a caller may have put its token there.
                why = (context.details() or b"").decode(errors="replace")
                why = hiding(why, *authorization.split())
                fields = {"method": method, "code": code.name, "peer": peer}
                log.log(
                    _LEVELS.get(code, logging.WARNING),
                    "call %s from %s ended %s%s",
                    *(method, peer, code.name, why and f": {why}"),
                    extra={"fields": fields | {"seconds": round(seconds, 6)}},
                )
            self._seconds.labels(method).observe(seconds)
            self._calls.labels(method, code.name).inc()


def _code(context: Any, raised: bool) -> StatusCode:
    if not context.is_active():  # the caller has gone, so it never gets the status
        late = context.time_remaining() == 0
        return StatusCode.DEADLINE_EXCEEDED if late else StatusCode.CANCELLED
    code: StatusCode | None = context.code()
    return code or (StatusCode.UNKNOWN if raised else StatusCode.OK)


def _no_such_method(_request: object, context: grpc.ServicerContext) -> Any:
    context.abort(StatusCode.UNIMPLEMENTED, "Method not found!")
