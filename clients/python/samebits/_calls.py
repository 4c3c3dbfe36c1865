"""All that the blocking and the asyncio client share: options, requests, paging and errors."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import grpc

from samebits._address import Address, parse_address
from samebits._codes import error_of
from samebits._convert import Proto, build, field_types
from samebits.errors import InvalidRequestError, SamebitsError, UnavailableError
from samebits.records import Check, Kind, Severity, State, Status, Sweep, SweepRequest
from samebits.v1 import records_pb2, service_pb2

# The slowest call probes every node, perhaps while Ray still starts. A daemon that is not there
# fails a call at once, whatever the timeout.
DEFAULT_TIMEOUT = 120.0
PAGE_SIZE = 1000


class SweepOptions(TypedDict, total=False):
    """The fields of `SweepRequest`. One that is left out takes the daemon's default."""

    configs: Sequence[str]
    checks: Sequence[Check | str]
    dtypes: Sequence[str]
    match: Sequence[str]
    devices: Sequence[str]
    repeats: int | None
    processes: int | None
    timeout_seconds: float | None
    cases_from: str
    reference_device: str
    rounding_limit: float | None
    rounding_limit_16bit: float | None
    baseline: str
    gpu_wait_seconds: float | None


class _Filters(TypedDict, total=False):
    checks: Sequence[Check | str]
    configs: Sequence[str]
    devices: Sequence[str]
    dtypes: Sequence[str]
    match: Sequence[str]


class FindingFilters(_Filters, total=False):
    kinds: Sequence[Kind | str]
    severities: Sequence[Severity | str]


class ObservationFilters(_Filters, total=False):
    statuses: Sequence[Status | str]


_FILTERS: dict[str, Any] = dict.fromkeys(("configs", "devices", "dtypes", "match"), tuple[str, ...])
_FILTERS["checks"] = tuple[Check, ...]
_FINDING_FILTERS = _FILTERS | {"kinds": tuple[Kind, ...], "severities": tuple[Severity, ...]}
_OBSERVATION_FILTERS = _FILTERS | {"statuses": tuple[Status, ...]}


class Endpoint:
    """Where the daemon is, how long to wait for it, and how its failures are worded."""

    def __init__(self, address: str, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequestError(f"timeout takes seconds above 0, or None, not {timeout!r}")
        self.address: Address = parse_address(address)
        self.timeout = None if timeout == math.inf else timeout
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

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Lets only samebits' own exceptions out of a call."""
        if self.closed:
            raise SamebitsError("this client is closed")
        try:
            yield
        except grpc.RpcError as error:
            raise self._worded(error.code(), error.details() or "") from None

    def _worded(self, code: grpc.StatusCode, details: str) -> SamebitsError:
        kind = error_of(code)
        if code is grpc.StatusCode.DEADLINE_EXCEEDED and self.timeout is not None:
            return kind(f"the daemon at {self.address} did not answer in {self.timeout:g} s")
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return kind(f"the server at {self.address} is not a samebits daemon, or is too old")
        if details.startswith("failed to connect"):
            # gRPC puts the system's own reason last, after several layers of its own.
            reason = details.rpartition(": ")[2]
            return kind(
                f"cannot reach a daemon at {self.address} ({reason}): is `samebits serve` running?"
            )
        if kind in (UnavailableError, SamebitsError):
            return kind(f"daemon at {self.address}: {details or code.name.lower()}")
        return kind(details)


def start(suites: Iterable[str], options: Mapping[str, object]) -> service_pb2.StartSweepRequest:
    if "suites" in options:
        raise InvalidRequestError("suites are positional, as in start_sweep('quick')")
    values = {"suites": suites, **options}
    return service_pb2.StartSweepRequest(
        request=build(records_pb2.SweepRequest, field_types(SweepRequest), values)
    )


def naming(proto: type[Proto], sweep_id: str | None) -> Proto:
    return build(proto, {"sweep_id": str}, {"sweep_id": sweep_id})


def sweeps(limit: int | None) -> service_pb2.ListSweepsRequest:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise InvalidRequestError(f"limit takes a whole number from 0 up, or None, not {limit!r}")
    return service_pb2.ListSweepsRequest(page_size=min(limit or PAGE_SIZE, PAGE_SIZE))


def findings(sweep_id: str, filters: Mapping[str, object]) -> service_pb2.ListFindingsRequest:
    request = naming(service_pb2.ListFindingsRequest, sweep_id)
    request.MergeFrom(build(service_pb2.ListFindingsRequest, _FINDING_FILTERS, filters))
    request.page_size = PAGE_SIZE
    return request


def observations(
    sweep_id: str, filters: Mapping[str, object], *, gaps_only: bool = False
) -> service_pb2.ListObservationsRequest:
    request = naming(service_pb2.ListObservationsRequest, sweep_id)
    request.MergeFrom(build(service_pb2.ListObservationsRequest, _OBSERVATION_FILTERS, filters))
    request.page_size = PAGE_SIZE
    request.gaps_only = gaps_only
    return request


def turn_page(request: Any, page: Any) -> bool:
    """Make the request ask for the page after this one. False if there is none."""
    request.page_token = page.next_page_token
    if hasattr(page, "sweep_id"):
        request.sweep_id = page.sweep_id  # "latest" may be another sweep by now
    return bool(page.next_page_token)


def raise_if_rejected(sweep: Sweep) -> None:
    if sweep.state is State.REJECTED:
        raise InvalidRequestError(sweep.error)
