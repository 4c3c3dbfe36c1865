"""A daemon's address, channel options and error messages, for both clients."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from samebits._address import Address, parse_address
from samebits._codes import error_of
from samebits._credentials import Access, Credentials
from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError

# The slowest call probes every node, perhaps while Ray still starts. A daemon that is not there
# fails a call at once, whatever the timeout.
DEFAULT_TIMEOUT = 120.0
DEFAULT_RECONNECT = 120.0

_NO_CONNECTION = re.compile("^failed to connect|^errors resolving|DNS resolution failed")
_CUT_OFF = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class InterruptionError(UnavailableError):
    """The daemon or its store is down or stopping. The same call may work in a moment."""

    @property
    def by_store(self) -> bool:
        return "cannot use the store" in str(self)


class Endpoint:
    """Where the daemon is, how long to wait for it, and how its failures are worded."""

    def __init__(
        self,
        address: str,
        timeout: float | None,
        credentials: Credentials,
        reconnect_seconds: float = DEFAULT_RECONNECT,
    ) -> None:
        if not (isinstance(reconnect_seconds, int | float) and reconnect_seconds >= 0):
            raise InvalidRequestError(
                f"reconnect_seconds takes a number from 0 up, not {reconnect_seconds!r}"
            )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequestError(f"timeout takes seconds above 0, or None, not {timeout!r}")
        self.address: Address = parse_address(address)
        self.timeout = None if timeout == math.inf else timeout
        self.access = Access(self.address, credentials)
        self.reconnect_seconds = reconnect_seconds
        self.reached = False  # whether any call has got as far as a server
        self.closed = False

    @property
    def target(self) -> str:
        # Without a scheme, gRPC would read a host named `unix` or `dns` as one.
        return f"dns:///{self.address}"

    @property
    def options(self) -> list[tuple[str, int]]:
        return [
            ("grpc.enable_http_proxy", int(not self.address.loopback)),
            ("grpc.max_receive_message_length", -1),
            # A watch has no deadline, so pings are what notices a daemon that went silent.
            ("grpc.keepalive_time_ms", 30_000),
            ("grpc.http2.max_pings_without_data", 0),
            # Find a restarted daemon soon, and inherit no back-off from another client.
            ("grpc.max_reconnect_backoff_ms", 2_000),
            ("grpc.use_local_subchannel_pool", 1),
        ]

    def channel(self, module: Any) -> Any:
        """Open a channel. `module` is `grpc` or `grpc.aio`."""
        if self.access.tls is None:
            return module.insecure_channel(self.target, self.options)
        return module.secure_channel(self.target, self.access.tls, self.options)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Turn gRPC's errors into samebits' own."""
        if self.closed:
            raise SamebitsError("this client is closed")
        try:
            yield
        except grpc.RpcError as error:
            details = error.details() or ""
            self.reached |= not _NO_CONNECTION.search(details)
            raise self._to_error(error.code(), details) from None
        self.reached = True

    def _to_error(self, code: grpc.StatusCode, details: str) -> SamebitsError:
        # gRPC gives no fitting code to a stream whose server dies under it.
        cut_off = code in _CUT_OFF or details.startswith("Stream removed")
        kind = InterruptionError if cut_off else error_of(code)
        if code is grpc.StatusCode.DEADLINE_EXCEEDED and self.timeout is not None:
            return kind(f"the daemon at {self.address} did not answer in {self.timeout:g} s")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return kind(f"the server at {self.address} is not a samebits daemon, or is too old")
        if details.startswith("failed to connect"):
            # gRPC puts the system's own reason last, after several layers of its own.
            reason = details.rpartition(": ")[2]
            hint = "is `samebits serve` running?"
            if "Connection refused" not in details:
                secure = "is it serving TLS, with a certificate that this client trusts?"
                hint += f" If so, {secure if self.access.tls else 'it may want TLS: give its CA.'}"
            return kind(f"cannot reach a daemon at {self.address} ({reason}): {hint}")
        if kind in (InterruptionError, UnavailableError, SamebitsError):
            return kind(f"daemon at {self.address}: {details or code.name.lower()}")
        return kind(details)
