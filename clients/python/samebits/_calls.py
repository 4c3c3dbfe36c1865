"""The clients' keyword options, and the gRPC requests that are built from them."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from samebits._convert import Proto, build, field_types, from_proto
from samebits.errors import InvalidRequestError
from samebits.records import Check, Diff, Kind, Severity, State, Status, Sweep, SweepRequest, Waiver
from samebits.v1 import monitoring_pb2, records_pb2, service_pb2

PAGE_SIZE = 1000

OnProgress = Callable[[str], object]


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
    memory_limit_gib: float | None
    budget_seconds: float | None
    soak_seconds: float | None
    share_gpus: bool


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


class WaiverSelectors(TypedDict, total=False):
    findings: Sequence[str]
    kinds: Sequence[Kind | str]
    match: Sequence[str]
    configs: Sequence[str]
    devices: Sequence[str]


_FILTERS: dict[str, Any] = dict.fromkeys(("configs", "devices", "dtypes", "match"), tuple[str, ...])
_FILTERS["checks"] = tuple[Check, ...]
_FINDING_FILTERS = _FILTERS | {"kinds": tuple[Kind, ...], "severities": tuple[Severity, ...]}
_OBSERVATION_FILTERS = _FILTERS | {"statuses": tuple[Status, ...]}


def start(
    suites: Iterable[str], options: Mapping[str, object], request_id: str = ""
) -> service_pb2.StartSweepRequest:
    if "suites" in options:
        raise InvalidRequestError("suites are positional, as in start_sweep('quick')")
    values = {"suites": suites, **options}
    request = text_request(service_pb2.StartSweepRequest, request_id=request_id or uuid.uuid4().hex)
    request.request.CopyFrom(build(records_pb2.SweepRequest, field_types(SweepRequest), values))
    return request


def sweep_request(proto: type[Proto], sweep_id: str | None) -> Proto:
    return text_request(proto, sweep_id=sweep_id)


def sweeps(limit: int | None) -> service_pb2.ListSweepsRequest:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise InvalidRequestError(f"limit takes a whole number from 0 up, or None, not {limit!r}")
    return service_pb2.ListSweepsRequest(page_size=min(limit or PAGE_SIZE, PAGE_SIZE))


def findings(sweep_id: str, filters: Mapping[str, object]) -> service_pb2.ListFindingsRequest:
    request = sweep_request(service_pb2.ListFindingsRequest, sweep_id)
    request.MergeFrom(build(service_pb2.ListFindingsRequest, _FINDING_FILTERS, filters))
    request.page_size = PAGE_SIZE
    return request


def observations(
    sweep_id: str, filters: Mapping[str, object], *, gaps_only: bool = False
) -> service_pb2.ListObservationsRequest:
    request = sweep_request(service_pb2.ListObservationsRequest, sweep_id)
    request.MergeFrom(build(service_pb2.ListObservationsRequest, _OBSERVATION_FILTERS, filters))
    request.page_size = PAGE_SIZE
    request.gaps_only = gaps_only
    return request


def text_request(proto: type[Proto], **values: object) -> Proto:
    return build(proto, dict.fromkeys(values, str), values)


def waiver(
    reason: str, expires_at: datetime, selectors: Mapping[str, object]
) -> service_pb2.AddWaiverRequest:
    types = {k: v for k, v in field_types(Waiver).items() if k not in ("id", "created_at")}
    values = {**selectors, "reason": reason, "expires_at": expires_at}
    return service_pb2.AddWaiverRequest(waiver=build(monitoring_pb2.Waiver, types, values))


def explanation(
    finding_id: str, sweep_id: str, budget_seconds: float | None
) -> service_pb2.ExplainFindingRequest:
    types = {"finding_id": str, "sweep_id": str, "budget_seconds": float}
    values = dict(zip(types, (finding_id, sweep_id, budget_seconds), strict=True))
    return build(service_pb2.ExplainFindingRequest, types, values)


def reproducer(finding_id: str, sweep_id: str, shrink: bool) -> service_pb2.WriteReproducerRequest:
    request = text_request(
        service_pb2.WriteReproducerRequest, finding_id=finding_id, sweep_id=sweep_id
    )
    request.shrink = bool(shrink)
    return request


def tolerances(sweep_id: str, **options: object) -> service_pb2.MeasureTolerancesRequest:
    types = {"sweep_id": str, "match": tuple[str, ...], "margin": float, "runs": int}
    return build(service_pb2.MeasureTolerancesRequest, types, {"sweep_id": sweep_id, **options})


def diff_of(response: service_pb2.GetDiffResponse) -> Diff | None:
    return from_proto(response.diff, Diff) if response.HasField("diff") else None


class InquiryResponses:
    """Collects what explain, repro or tolerances stream back: progress, files, then the result."""

    def __init__(self) -> None:
        self.files: dict[str, bytearray] = {}
        self.last: Any = None

    def take(self, response: Any) -> str:
        """Add a message. Return its progress text, or "" if it has none."""
        self.last = response
        if name := getattr(response, "file", ""):
            self.files.setdefault(name, bytearray()).extend(response.data)
        return str(response.progress)


def ask_for_next_page(request: Any, page: Any) -> bool:
    """Make the request ask for the page after this one. False if there is none."""
    request.page_token = page.next_page_token
    if hasattr(page, "sweep_id"):
        request.sweep_id = page.sweep_id  # "latest" may be another sweep by now
    return bool(page.next_page_token)


def raise_if_rejected(sweep: Sweep) -> None:
    if sweep.state is State.REJECTED:
        raise InvalidRequestError(sweep.error)
