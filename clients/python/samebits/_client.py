"""The blocking client."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any, Self, Unpack

import grpc

from samebits import _calls
from samebits._address import DEFAULT_ADDRESS
from samebits._calls import (
    FindingFilters,
    ObservationFilters,
    OnProgress,
    SweepOptions,
    WaiverSelectors,
)
from samebits._convert import from_proto
from samebits._credentials import Credentials
from samebits._endpoint import DEFAULT_RECONNECT, DEFAULT_TIMEOUT, Endpoint, InterruptionError
from samebits._files import Folder, require_free, write_files
from samebits._reconnecting import Following, Submitting
from samebits._waivers import named_by
from samebits.records import (
    Baseline,
    Device,
    Diff,
    Explanation,
    Finding,
    Inventory,
    Observation,
    Report,
    Reproducer,
    Schedule,
    Suspect,
    Sweep,
    Tolerances,
    Waiver,
)
from samebits.v1 import service_pb2, service_pb2_grpc


class Client:
    """A connection to a daemon. Threads may share it.

    A `sweep_id` is a whole id, a unique prefix of one, or "latest". A bare string where a sequence
    is expected means one item, and enums may be given as text. Methods raise only `SamebitsError`
    and its subclasses.

    Args:
        address: The daemon's HOST:PORT. Nothing is contacted before the first call.
        timeout: Seconds for each call or page, or None for no limit. Waiting for a sweep has none.
        reconnect_seconds: How long starting or watching a sweep keeps trying when the daemon goes
            away. One that was never reached fails at once.
        credentials: `token` or `token_file`, `tls`, `tls_ca`, `tls_certificate` and `tls_key`.
            Each defaults to the variable of its name, such as SAMEBITS_TOKEN.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        reconnect_seconds: float = DEFAULT_RECONNECT,
        **credentials: Unpack[Credentials],
    ) -> None:
        self._endpoint = Endpoint(address, timeout, credentials, reconnect_seconds)
        self._channel = self._endpoint.channel(grpc)
        self._stub = service_pb2_grpc.SamebitsServiceStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection. Sweeps go on."""
        self._endpoint.closed = True
        self._channel.close()

    def sweep(
        self,
        *suites: str,
        on_change: Callable[[Sweep], object] | None = None,
        request_id: str = "",
        **options: Unpack[SweepOptions],
    ) -> Report:
        """Start a sweep, wait for it and return its report. `on_change` is told its progress.

        Raises InvalidRequestError if it is rejected. One that fails or is cancelled gives a
        report, whose `exit_status()` is not 0.
        """
        sweep = self.start_sweep(*suites, request_id=request_id, **options)
        for change in self.watch_sweep(sweep.id):
            if on_change is not None:
                on_change(change)
            _calls.raise_if_rejected(change)
        return self.get_report(sweep.id)

    def start_sweep(
        self, *suites: str, request_id: str = "", **options: Unpack[SweepOptions]
    ) -> Sweep:
        """Queue a sweep and return at once. The options are the fields of `SweepRequest`.

        A call that is cut off is repeated, and queues one sweep all the same. So do all calls with
        one `request_id`, such as those of a CI job that is retried.
        """
        request, attempts = _calls.start(suites, options, request_id), Submitting(self._endpoint)
        while True:
            try:
                return from_proto(self._call("StartSweep", request).sweep, Sweep)
            except InterruptionError as error:
                time.sleep(attempts.pause_after(error))

    def watch_sweep(self, sweep_id: str) -> Iterator[Sweep]:
        """The sweep as it stands, then as it changes. The last one is finished.

        It goes on through a restart of the daemon.
        """
        watch = Following(self._endpoint, sweep_id)
        while not watch.finished:
            request = _calls.naming(service_pb2.WatchSweepRequest, watch.sweep_id)
            try:
                with closing(self._stream("WatchSweep", request)) as responses:
                    for response in responses:
                        if watch.is_news(sweep := from_proto(response.sweep, Sweep)):
                            yield sweep
                watch.require_finished()
            except InterruptionError as error:
                if not watch.finished:
                    time.sleep(watch.pause_after(error))

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask a sweep to end, without waiting for it. Harmless on a finished one."""
        request = _calls.naming(service_pb2.CancelSweepRequest, sweep_id)
        return from_proto(self._call("CancelSweep", request).sweep, Sweep)

    def get_sweep(self, sweep_id: str) -> Sweep:
        """The sweep as it stands."""
        request = _calls.naming(service_pb2.GetSweepRequest, sweep_id)
        return from_proto(self._call("GetSweep", request).sweep, Sweep)

    def get_report(self, sweep_id: str) -> Report:
        """The sweep with its devices, its observations that were not ok, and its findings."""
        sweep = self.get_sweep(sweep_id)
        findings = tuple(self.list_findings(sweep.id))
        waivers = self.list_waivers() if any(each.waiver for each in findings) else []
        return Report(
            sweep=sweep,
            devices=tuple(self.list_devices(sweep.id)),
            gaps=tuple(self._observations(_calls.observations(sweep.id, {}, gaps_only=True))),
            findings=findings,
            waivers=named_by(findings, waivers),
            diff=_calls.diff_of(
                self._call("GetDiff", _calls.naming(service_pb2.GetDiffRequest, sweep.id))
            ),
        )

    def list_sweeps(self, *, limit: int | None = None) -> Iterator[Sweep]:
        """Sweeps, newest first."""
        pages = self._pages("ListSweeps", _calls.sweeps(limit))
        sweeps = (from_proto(sweep, Sweep) for page in pages for sweep in page.sweeps)
        return itertools.islice(sweeps, limit)

    def list_devices(self, sweep_id: str | None = None) -> list[Device]:
        """A sweep's devices or, without one, the fleet's as they are now."""
        request = _calls.naming(service_pb2.ListDevicesRequest, sweep_id)
        response = self._call("ListDevices", request)
        return [from_proto(device, Device) for device in response.devices]

    def get_inventory(self) -> Inventory:
        """Probe the fleet: its devices, and the hardware that cannot be swept."""
        request = service_pb2.GetInventoryRequest()
        return from_proto(self._call("GetInventory", request).inventory, Inventory)

    def list_findings(self, sweep_id: str, **filters: Unpack[FindingFilters]) -> Iterator[Finding]:
        """Findings, worst first.

        The filters `kinds`, `severities`, `checks`, `configs`, `devices`, `dtypes` and `match`
        are spelt as in a request.
        """
        pages = self._pages("ListFindings", _calls.findings(sweep_id, filters))
        return (from_proto(finding, Finding) for page in pages for finding in page.findings)

    def list_observations(
        self, sweep_id: str, **filters: Unpack[ObservationFilters]
    ) -> Iterator[Observation]:
        """Observations, in a stable order.

        The filters `statuses`, `checks`, `configs`, `devices`, `dtypes` and `match` are spelt as in
        a request.
        """
        return self._observations(_calls.observations(sweep_id, filters))

    def diff_sweeps(self, before: str, after: str) -> Diff:
        """What changed, what is new and what went away between two finished sweeps."""
        request = _calls.texts(service_pb2.DiffSweepsRequest, before=before, after=after)
        return from_proto(self._call("DiffSweeps", request).diff, Diff)

    def list_schedules(self) -> list[Schedule]:
        """Those that the daemon's settings name."""
        response = self._call("ListSchedules", service_pb2.ListSchedulesRequest())
        return [from_proto(schedule, Schedule) for schedule in response.schedules]

    def trigger_schedule(self, name: str) -> Sweep:
        """Queue a schedule's sweep now, or return the one that is queued or running already."""
        request = _calls.texts(service_pb2.TriggerScheduleRequest, name=name)
        return from_proto(self._call("TriggerSchedule", request).sweep, Sweep)

    def list_baselines(self) -> list[Baseline]:
        """The pinned baselines."""
        response = self._call("ListBaselines", service_pb2.ListBaselinesRequest())
        return [from_proto(baseline, Baseline) for baseline in response.baselines]

    def pin_baseline(self, sweep_id: str, *, schedule: str = "") -> Baseline:
        """Make a finished sweep the baseline of a schedule: by default, of its own."""
        request = _calls.texts(service_pb2.PinBaselineRequest, sweep_id=sweep_id, schedule=schedule)
        return from_proto(self._call("PinBaseline", request).baseline, Baseline)

    def unpin_baseline(self, schedule: str) -> Baseline:
        """Leave a schedule without a baseline. Returns the one that it had."""
        request = _calls.texts(service_pb2.UnpinBaselineRequest, schedule=schedule)
        return from_proto(self._call("UnpinBaseline", request).baseline, Baseline)

    def list_waivers(self) -> list[Waiver]:
        """Oldest first, expired ones included."""
        response = self._call("ListWaivers", service_pb2.ListWaiversRequest())
        return [from_proto(waiver, Waiver) for waiver in response.waivers]

    def add_waiver(
        self, reason: str, expires_at: datetime, **selectors: Unpack[WaiverSelectors]
    ) -> Waiver:
        """Silence the findings that fit every selector given: see `Waiver`."""
        request = _calls.waiver(reason, expires_at, selectors)
        return from_proto(self._call("AddWaiver", request).waiver, Waiver)

    def remove_waiver(self, waiver_id: str) -> Waiver:
        """Returns it as it was."""
        request = _calls.texts(service_pb2.RemoveWaiverRequest, waiver_id=waiver_id)
        return from_proto(self._call("RemoveWaiver", request).waiver, Waiver)

    def list_suspects(self) -> list[Suspect]:
        """The accusations against devices that still stand."""
        response = self._call("ListSuspects", service_pb2.ListSuspectsRequest())
        return [from_proto(suspect, Suspect) for suspect in response.suspects]

    def explain_finding(
        self, finding_id: str, *, sweep_id: str = "", on_progress: OnProgress | None = None
    ) -> Explanation:
        """Rerun a finding's case for its cause, its first op and the flags that remove it.

        This and the next two wait their turn among the sweeps, and have no time limit. A finding
        is taken from the newest sweep that has it, unless one is named.
        """
        request = _calls.texts(
            service_pb2.ExplainFindingRequest, finding_id=finding_id, sweep_id=sweep_id
        )
        gathered = self._inquire("ExplainFinding", request, on_progress)
        return from_proto(gathered.last.explanation, Explanation)

    def write_reproducer(
        self,
        finding_id: str,
        folder: Folder,
        *,
        sweep_id: str = "",
        shrink: bool = True,
        on_progress: OnProgress | None = None,
    ) -> Reproducer:
        """Write repro.py and its data into a new or empty folder."""
        request = _calls.reproducer(finding_id, sweep_id, shrink)
        require_free(folder)
        gathered = self._inquire("WriteReproducer", request, on_progress)
        write_files(folder, gathered.files)
        return from_proto(gathered.last.reproducer, Reproducer)

    def measure_tolerances(
        self,
        sweep_id: str,
        *,
        match: Sequence[str] = (),
        margin: float | None = None,
        runs: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Tolerances:
        """Fit tolerances to reruns of a sweep's cases, and check them on further runs."""
        request = _calls.tolerances(sweep_id, match=match, margin=margin, runs=runs)
        gathered = self._inquire("MeasureTolerances", request, on_progress)
        return from_proto(gathered.last.tolerances, Tolerances)

    def _observations(self, request: service_pb2.ListObservationsRequest) -> Iterator[Observation]:
        pages = self._pages("ListObservations", request)
        return (from_proto(one, Observation) for page in pages for one in page.observations)

    def _pages(self, method: str, request: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request)
            yield page
            if not _calls.turn_page(request, page):
                return

    def _call(self, method: str, request: Any) -> Any:
        with self._endpoint.calling():
            return getattr(self._stub, method)(
                request, timeout=self._endpoint.timeout, metadata=self._endpoint.access.metadata
            )

    def _stream(self, method: str, request: Any) -> Generator[Any, None, None]:
        with self._endpoint.calling():
            stream = getattr(self._stub, method)(request, metadata=self._endpoint.access.metadata)
            try:
                yield from stream
            finally:
                stream.cancel()

    def _inquire(
        self, method: str, request: Any, on_progress: OnProgress | None
    ) -> _calls.Gathering:
        gathered = _calls.Gathering()
        with closing(self._stream(method, request)) as responses:
            for response in responses:
                if (progress := gathered.take(response)) and on_progress is not None:
                    on_progress(progress)
        return gathered
