"""The HTTP port."""

import logging
import socket
import ssl
import sys
from collections.abc import Iterable
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from typing import Any, Protocol
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.registry import Collector

from samebits._address import Address
from samebits.errors import SamebitsError
from samebits_daemon.server.metrics import StoreCollector
from samebits_daemon.store import Store

log = logging.getLogger(__name__)


class PageGuard(Protocol):
    def may_read_pages(self, authorization_header: str) -> bool: ...


class _Handler(MetricsHandler):
    timeout = 30  # seconds; a silent client must not keep its thread

    def do_GET(self) -> None:
        if urlsplit(self.path).path == "/healthz":
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            return
        if urlsplit(self.path).path != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        try:
            super().do_GET()
        except SamebitsError as error:
            # Prometheus must see a failed scrape, not a fleet without findings.
            log.error("cannot serve the metrics: %s", error)
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="The store cannot be read")


class WebServer(ThreadingTCPServer):
    """Not an `http.server.HTTPServer`, which asks DNS for its own name as it binds."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        address: Address,
        store: Store,
        *,
        guard: PageGuard | None = None,
        collectors: Iterable[Collector] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.guard, self._tls = guard, tls
        registry = CollectorRegistry(auto_describe=True)
        for collector in [StoreCollector(store)] if collectors is None else collectors:
            registry.register(collector)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__((address.host, address.port), _Handler.factory(registry))

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self._tls is None:
            super().finish_request(request, client_address)
            return
        # Here, in the request's thread: a client that never says hello holds up nobody else.
        request.settimeout(_Handler.timeout)
        with self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError | ssl.SSLError):
            log.exception("an HTTP request failed")
