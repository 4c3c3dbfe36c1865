"""The HTTP port: metrics, a health check, and the pages."""

import gzip
import io
import ipaddress
import logging
import shutil
import socket
import ssl
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Protocol
from urllib.parse import parse_qs, unquote, urlsplit

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import gzip_accepted
from prometheus_client.registry import Collector

from samebits._address import Address
from samebits.errors import InvalidRequestError, NotFoundError, SamebitsError
from samebits_daemon.report.page.frame import policy
from samebits_daemon.report.page.index import message_page
from samebits_daemon.server.metrics.collector import StoreCollector
from samebits_daemon.server.metrics.exposition import Exposition
from samebits_daemon.server.web.pages import NoPageError, Pages, packed
from samebits_daemon.store import Store

log = logging.getLogger(__name__)

PAGE_REQUESTS = 8  # at once
SILENT_CONNECTIONS = 128  # connections that have not sent a whole request yet
_SILENT_SECONDS = 30  # a silent client must not keep its thread
_TLS_HELLO = b"\x16"  # the first byte of a handshake, and of no HTTP request
_UNAUTHORIZED = (
    "Give one of the daemon's tokens as the password, with any user name. Beyond loopback, pages"
    " are served only with a token and TLS, or with --insecure."
)


class PageGuard(Protocol):
    def may_read_pages(self, authorization_header: str) -> bool: ...


class _Handler(BaseHTTPRequestHandler):
    server: "WebServer"
    timeout = _SILENT_SECONDS

    def do_GET(self) -> None:
        self.server.complete(self.client_address)
        path, _, query = self.path.partition("?")
        if not path.startswith("/"):  # the whole URL, as a proxy may send it
            path = "/" + path.partition("://")[2].partition("/")[2]
        if path == "/metrics":
            self._metrics(self.server.registry, query)
        elif path == "/metrics/daemon":
            self._metrics(self.server.daemon_registry, query)
        elif path == "/healthz":
            headers = {"Content-Type": "text/plain", "Content-Length": "3"}
            self._answer(HTTPStatus.OK, headers, io.BytesIO(b"ok\n"))
        else:
            try:
                self._page(path, query)
            except NoPageError as error:
                home = "../" * (path.count("/") - 1) or "./"
                page = message_page(error.status.phrase, error.reason, home)
                self._send(error.status, packed(page))

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since scrapes would fill the log."""

    def _metrics(self, registry: CollectorRegistry, query: str) -> None:
        names = parse_qs(query).get("name[]")
        source = registry.restricted_registry(names) if names else registry
        accept, zipped = self.headers.get("Accept", ""), self._takes_gzip()
        try:
            with self.server.pages.paused():
                kind, body = self.server.exposition.write(source, accept, packed=zipped)
        except SamebitsError as error:
            # Prometheus must see a failed scrape, not a fleet without findings.
            log.error("cannot serve the metrics: %s", error)
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="The store cannot be read")
            return
        headers = {"Content-Type": kind, "Content-Length": str(len(body))}
        headers |= {"Content-Encoding": "gzip"} if zipped else {}
        self._answer(HTTPStatus.OK, headers, io.BytesIO(body))

    def _takes_gzip(self) -> bool:
        return gzip_accepted(self.headers.get("Accept-Encoding", ""))

    def _page(self, path: str, query: str) -> None:
        self._admit()
        if not self.server.page_slots.acquire(blocking=False):
            reason = "Too many pages are being asked for. Try again shortly."
            raise NoPageError(HTTPStatus.SERVICE_UNAVAILABLE, reason)
        try:
            self._send(HTTPStatus.OK, self._find(path, query))
        finally:
            self.server.page_slots.release()

    def _admit(self) -> None:
        if self.server.tls and not isinstance(self.request, ssl.SSLSocket):
            # Do not answer 401, which would make a browser send its token unencrypted.
            raise NoPageError(HTTPStatus.FORBIDDEN, "Pages are served at https:// on this port.")
        guard = self.server.guard
        if guard and not guard.may_read_pages(self.headers.get("Authorization", "")):
            raise NoPageError(HTTPStatus.UNAUTHORIZED, _UNAUTHORIZED)
        # Prevent DNS rebinding: any web site can point its own name at 127.0.0.1.
        open_to_all = guard is None or guard.may_read_pages("")
        if open_to_all and self.server.loopback and _is_foreign(self.headers.get("Host", "")):
            reason = "Without tokens, pages are served only to localhost or to an IP address."
            raise NoPageError(HTTPStatus.FORBIDDEN, reason)

    def _find(self, path: str, query: str) -> bytes:
        try:
            match path.split("/"):
                case ["", ""]:
                    return self.server.pages.index(parse_qs(query).get("page", [""])[0])
                case ["", "sweeps", sweep_id]:
                    return self.server.pages.sweep(unquote(sweep_id))
        except NoPageError:
            raise
        except NotFoundError as error:
            raise NoPageError(HTTPStatus.NOT_FOUND, str(error)) from None
        except InvalidRequestError as error:
            raise NoPageError(HTTPStatus.BAD_REQUEST, str(error)) from None
        except SamebitsError as error:
            log.error("cannot serve a page: %s", error)
            raise NoPageError(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read.") from None
        except Exception:
            log.exception("cannot make a page")
            reason = "This is a bug in samebits. The daemon's log has the details."
            raise NoPageError(HTTPStatus.INTERNAL_SERVER_ERROR, reason) from None
        raise NoPageError(HTTPStatus.NOT_FOUND, "There are /, /sweeps/ID, /metrics and /healthz.")

    def _send(self, status: HTTPStatus, page: bytes) -> None:
        as_it_is = self._takes_gzip()
        headers = {
            "Content-Type": "text/html; charset=utf-8",
            # A gzip stream ends with the length of what it holds.
            "Content-Length": str(len(page) if as_it_is else int.from_bytes(page[-4:], "little")),
            "Content-Security-Policy": f"{policy()}; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        if as_it_is:
            headers["Content-Encoding"] = "gzip"
        if status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="samebits", charset="UTF-8"'
        if status is HTTPStatus.SERVICE_UNAVAILABLE:
            headers["Retry-After"] = "5"
        source = io.BytesIO(page)
        self._answer(status, headers, source if as_it_is else gzip.GzipFile(fileobj=source))

    def _answer(self, status: HTTPStatus, headers: dict[str, str], body: io.BufferedIOBase) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            shutil.copyfileobj(body, self.wfile)


def _reachable(address: Address) -> str:
    everywhere = address.host in ("0.0.0.0", "::")
    return str(address._replace(host=socket.gethostname()) if everywhere else address)


def _is_foreign(host_header: str) -> bool:
    try:
        name = urlsplit(f"//{host_header}").hostname
        if name not in (None, "localhost"):
            ipaddress.ip_address(name or "")
    except ValueError:
        return True
    return False


class WebServer(ThreadingTCPServer):
    """The HTTP server. It avoids `http.server.HTTPServer`, which queries DNS when it binds.

    With `tls` it also speaks HTTPS. Pages then require HTTPS, but a scraper can still use plain
    HTTP. Assign a new context to `tls` to renew the certificate.
    """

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
        self.guard, self.tls, self.loopback = guard, tls, address.loopback
        self._address = address
        self.pages = Pages(store)
        self.page_slots = threading.BoundedSemaphore(PAGE_REQUESTS)
        self._silent: dict[Any, socket.socket] = {}  # by peer, the oldest first
        self._silent_lock = threading.Lock()
        self.exposition = Exposition()
        self.registry = CollectorRegistry(auto_describe=True)
        self.daemon_registry = CollectorRegistry(auto_describe=True)  # metrics without the store
        for collector in [StoreCollector(store)] if collectors is None else collectors:
            self.registry.register(collector)
            if not isinstance(collector, StoreCollector):
                self.daemon_registry.register(collector)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__((address.host, address.port), _Handler)

    def suggest(self, grpc: Address) -> None:
        """Set the address that the commands on the pages give to `--server`."""
        self.pages.server = _reachable(grpc)

    @property
    def pages_url(self) -> str:
        address = self._address._replace(port=self.server_address[1])
        return f"http{'s' * bool(self.tls)}://{_reachable(address)}/"

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = super().get_request()
        # To limit threads, drop the oldest silent connection. Refusing would block scrapes too.
        with self._silent_lock:
            self._silent[peer] = connection
            if len(self._silent) > SILENT_CONNECTIONS:
                with suppress(OSError):
                    self._silent.pop(next(iter(self._silent))).shutdown(socket.SHUT_RDWR)
        return connection, peer

    def complete(self, peer: Any) -> None:
        with self._silent_lock:
            self._silent.pop(peer, None)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Do the TLS handshake in the request's own thread, so that a slow one blocks no other."""
        try:
            request.settimeout(_SILENT_SECONDS)
            if (tls := self.tls) and request.recv(1, socket.MSG_PEEK) == _TLS_HELLO:
                with tls.wrap_socket(request.dup(), server_side=True) as encrypted:
                    super().finish_request(encrypted, client_address)
            else:
                super().finish_request(request, client_address)
        finally:
            self.complete(client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that disconnects or fails the TLS handshake is not worth logging.
        if not isinstance(sys.exception(), ConnectionError | TimeoutError | ssl.SSLError):
            log.exception("an HTTP request failed")
