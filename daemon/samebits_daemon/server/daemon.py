"""Starts the daemon's parts, and stops them in the right order."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from samebits._address import Address
from samebits.errors import InvalidRequestError
from samebits.v1 import service_pb2, service_pb2_grpc
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.dispatch.process.interpreters import require_present
from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from samebits_daemon.server import limits
from samebits_daemon.server.api.call_meter import CallMeter
from samebits_daemon.server.api.servicer import Servicer
from samebits_daemon.server.metrics.collector import StoreCollector
from samebits_daemon.server.metrics.daemon import DaemonCollector
from samebits_daemon.server.ray_watch import HEALTH_SERVICE, RayWatch
from samebits_daemon.server.reloading import LiveSettings
from samebits_daemon.server.scheduling.fleet_watch import FleetWatch, WatchedFleet
from samebits_daemon.server.scheduling.scheduler import Scheduler
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.server.security import Guard, Security
from samebits_daemon.server.settings import Settings
from samebits_daemon.server.web.web_server import WebServer
from samebits_daemon.store import Store, default_home
from samebits_daemon.store.db.backends import backend_for

log = logging.getLogger(__name__)

SERVICE_NAME = service_pb2.DESCRIPTOR.services_by_name["SamebitsService"].full_name

_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # else a second daemon silently shares the port
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # let watchers ping
    ("grpc.keepalive_time_ms", 60_000),  # free the slot of a watcher that went silent
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
]
_HEALTH = {
    True: health_pb2.HealthCheckResponse.SERVING,
    False: health_pb2.HealthCheckResponse.NOT_SERVING,
}
_SWEEP_END_SECONDS = 5.0
_LAST_ANSWERS_SECONDS = 1.0
_TICK_SECONDS = 0.5
_WATCH_SECONDS = 2.0


@dataclass(frozen=True)
class Serving:
    """A running daemon. Its addresses are the bound ones, so port 0 has become a real port."""

    grpc: Address
    http: Address
    settings: LiveSettings
    pages_url: str


def check(settings: Settings) -> None:
    """Check that this machine can run with these settings. Raises InvalidRequestError."""
    settings.security_policy.check(settings.listen)
    if not settings.ray.address:
        require_present(settings.interpreters)
    _fleet(settings)
    if url := settings.store.url or os.environ.get("SAMEBITS_STORE_URL", ""):
        backend_for(default_home(), url)  # it connects to nothing


def serve(read: Callable[[], Settings], *, on_ready: Callable[[Serving], None]) -> None:
    """Run the daemon until SIGTERM or SIGINT. On SIGHUP it calls `read` for new settings."""
    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe to use in a handler
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.put(received))

    check(settings := read())
    fleet = _fleet(settings)
    with (
        Store(default_home(), settings.store.url) as store,
        running(settings, store, fleet, RayWatch(fleet)) as serving,
    ):
        on_ready(serving)
        while (received := _next_signal(signals)) == signal.SIGHUP:
            serving.settings.reload(read)
        log.info("stopping on %s", signal.Signals(received).name)
    log.info("stopped")


def _next_signal(signals: SimpleQueue[int]) -> int:
    """Wait with a timeout, since a signal sent to another thread does not wake this one."""
    while True:
        with suppress(Empty):
            return signals.get(timeout=_TICK_SECONDS)


def _fleet(settings: Settings) -> RayFleet:
    """Create the fleet without connecting to Ray."""
    return RayFleet(
        settings.ray.address or None,
        [ExtraNode(node.name, node.variables) for node in settings.ray.extra_nodes],
        interpreters=settings.interpreters,
        gpu_wait_seconds=settings.ray.gpu_wait_seconds,
    )


@contextmanager
def running(
    settings: Settings, store: Store, fleet: WatchedFleet, ray: RayWatch | None = None
) -> Iterator[Serving]:
    """Serve gRPC and HTTP. At the end the fleet is closed, and unfinished sweeps stay queued."""
    guard = Guard(settings.security_policy, settings.http)

    def secure(security: Security) -> None:
        guard.update(security)
        web.tls = guard.tls

    live = LiveSettings(settings, secure)
    queue = SweepQueue(live, store, fleet)
    scheduler = Scheduler(live, store, queue)
    watch = FleetWatch(live, store, fleet, queue, scheduler)
    meter = CallMeter()
    collectors = [StoreCollector(store, scheduler.schedules), live, *([ray] if ray else [])]
    collectors += [DaemonCollector(store, queue.counts), meter]
    status = health.HealthServicer()
    server = grpc.server(
        ThreadPoolExecutor(limits.CALLS, "grpc"),
        interceptors=[meter, guard],
        options=_GRPC_OPTIONS,
        maximum_concurrent_rpcs=limits.CALLS,
    )
    servicer = Servicer(live, store, fleet, queue, scheduler)
    service_pb2_grpc.add_SamebitsServiceServicer_to_server(servicer, server)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    services = (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(services, server)

    with ExitStack() as stack:  # its callbacks run last to first
        with _binding(settings.http, "--http") as http:
            web = WebServer(http, store, guard=guard, collectors=collectors, tls=guard.tls)
            stack.enter_context(web)
        with _binding(settings.listen, "--listen") as listen:
            # gRPC logs why it cannot bind, but does not tell its caller.
            family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
            socket.create_server(listen, family=family).close()
            listen = listen._replace(port=guard.bind(server, listen))
        web.suggest(listen)
        queue.start()  # before any call: it refuses a second daemon, and resumed sweeps go first

        threading.Thread(target=web.serve_forever, args=(0.1,), name="http", daemon=True).start()
        stack.callback(web.shutdown)
        server.start()
        # This runs after the sweeps have ended, so that their watchers are told.
        stack.callback(lambda: server.stop(_LAST_ANSWERS_SECONDS).wait())
        stack.callback(_end_sweeps, queue, fleet)
        if ray:  # results and metrics are served even while Ray is starting or down
            stack.enter_context(ray.watching(lambda up: status.set(HEALTH_SERVICE, _HEALTH[up])))
        scheduler.tick()  # sweeps missed during the downtime go first
        stack.callback(scheduler.stop)
        stack.enter_context(_repeating(scheduler.tick, _TICK_SECONDS, "schedules"))
        stack.enter_context(_repeating(watch.tick, _WATCH_SECONDS, "fleet"))
        status.set(SERVICE_NAME, _HEALTH[True])
        stack.callback(status.enter_graceful_shutdown)
        yield Serving(listen, http._replace(port=web.server_address[1]), live, web.pages_url)


@contextmanager
def _repeating(tick: Callable[[], None], seconds: float, name: str) -> Iterator[None]:
    """Call `tick` regularly in a thread. Leaving does not wait for a running tick."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            try:
                tick()
            except Exception:
                log.exception("the thread for the %s met a fault", name)
                over.wait(60)

    threading.Thread(target=repeat, name=name, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _end_sweeps(queue: SweepQueue, fleet: Fleet) -> None:
    queue.stop()
    queue.join(_SWEEP_END_SECONDS)
    fleet.close()  # this also frees a sweep that is stuck waiting for Ray
    queue.join(_SWEEP_END_SECONDS)


@contextmanager
def _binding(address: Address, option: str) -> Iterator[Address]:
    try:
        # `localhost` is two addresses, and gRPC succeeds with either one, even if the other is
        # busy.
        yield address._replace(host="127.0.0.1") if address.host == "localhost" else address
    except (OSError, RuntimeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InvalidRequestError(
            f"cannot listen on {address} ({reason}): choose another address with {option}"
        ) from None
