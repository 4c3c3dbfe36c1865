"""The asyncio client."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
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
from samebits.errors import SamebitsError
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


async def _tell(callback: Callable[[Any], object] | None, news: object) -> None:
    if callback is not None and inspect.isawaitable(told := callback(news)):
        await told


class AsyncClient:
    """`Client` for asyncio: the same methods, awaited, or read with `async for`.

    It belongs to the event loop of its first call.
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
        self._channel: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stub: Any = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Drop the connection. Sweeps go on."""
        self._endpoint.closed = True
        if self._channel is not None:
            await self._channel.close(None)

    async def sweep(
        self,
        *suites: str,
        on_change: Callable[[Sweep], object] | None = None,
        request_id: str = "",
        **options: Unpack[SweepOptions],
    ) -> Report:
        """Start a sweep, wait for it and return its report. `on_change` may be async.

        Raises InvalidRequestError if it is rejected. One that fails or is cancelled gives a
        report, whose `exit_status()` is not 0.
        """
        sweep = await self.start_sweep(*suites, request_id=request_id, **options)
        async with aclosing(self.watch_sweep(sweep.id)) as changes:
            async for change in changes:
                await _tell(on_change, change)
                _calls.raise_if_rejected(change)
        return await self.get_report(sweep.id)

    async def start_sweep(
        self, *suites: str, request_id: str = "", **options: Unpack[SweepOptions]
    ) -> Sweep:
        """Queue a sweep and return at once. The options are the fields of `SweepRequest`.

        A call that is cut off is repeated, and queues one sweep all the same. So do all calls with
        one `request_id`, such as those of a CI job that is retried.
        """
        request, attempts = _calls.start(suites, options, request_id), Submitting(self._endpoint)
        while True:
            try:
                return from_proto((await self._call("StartSweep", request)).sweep, Sweep)
            except InterruptionError as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def watch_sweep(self, sweep_id: str) -> AsyncGenerator[Sweep, None]:
        """The sweep as it stands, then as it changes. The last one is finished.

        It goes on through a restart of the daemon.
        """
        watch = Following(self._endpoint, sweep_id)
        while not watch.finished:
            request = _calls.naming(service_pb2.WatchSweepRequest, watch.sweep_id)
            try:
                async with aclosing(self._stream("WatchSweep", request)) as responses:
                    async for response in responses:
                        if watch.is_news(sweep := from_proto(response.sweep, Sweep)):
                            yield sweep
                watch.require_finished()
            except InterruptionError as error:
                if not watch.finished:
                    await asyncio.sleep(watch.pause_after(error))

    async def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask a sweep to end, without waiting for it. Harmless on a finished one."""
        request = _calls.naming(service_pb2.CancelSweepRequest, sweep_id)
        return from_proto((await self._call("CancelSweep", request)).sweep, Sweep)

    async def get_sweep(self, sweep_id: str) -> Sweep:
        """The sweep as it stands."""
        request = _calls.naming(service_pb2.GetSweepRequest, sweep_id)
        return from_proto((await self._call("GetSweep", request)).sweep, Sweep)

    async def get_report(self, sweep_id: str) -> Report:
        """The sweep with its devices, its observations that were not ok, and its findings."""
        sweep = await self.get_sweep(sweep_id)
        gaps = self._observations(_calls.observations(sweep.id, {}, gaps_only=True))
        findings = tuple([finding async for finding in self.list_findings(sweep.id)])
        waivers = await self.list_waivers() if any(each.waiver for each in findings) else []
        return Report(
            sweep=sweep,
            devices=tuple(await self.list_devices(sweep.id)),
            gaps=tuple([gap async for gap in gaps]),
            findings=findings,
            waivers=named_by(findings, waivers),
            diff=_calls.diff_of(
                await self._call("GetDiff", _calls.naming(service_pb2.GetDiffRequest, sweep.id))
            ),
        )

    async def list_sweeps(self, *, limit: int | None = None) -> AsyncIterator[Sweep]:
        """Sweeps, newest first."""
        count = 0
        async for page in self._pages("ListSweeps", _calls.sweeps(limit)):
            for sweep in page.sweeps[: None if limit is None else limit - count]:
                count += 1
                yield from_proto(sweep, Sweep)
            if count == limit:
                return

    async def list_devices(self, sweep_id: str | None = None) -> list[Device]:
        """A sweep's devices or, without one, the fleet's as they are now."""
        request = _calls.naming(service_pb2.ListDevicesRequest, sweep_id)
        response = await self._call("ListDevices", request)
        return [from_proto(device, Device) for device in response.devices]

    async def get_inventory(self) -> Inventory:
        """Probe the fleet: its devices, and the hardware that cannot be swept."""
        response = await self._call("GetInventory", service_pb2.GetInventoryRequest())
        return from_proto(response.inventory, Inventory)

    def list_findings(
        self, sweep_id: str, **filters: Unpack[FindingFilters]
    ) -> AsyncIterator[Finding]:
        """Findings, worst first. The filters are those of `Client.list_findings`."""
        pages = self._pages("ListFindings", _calls.findings(sweep_id, filters))
        return (from_proto(finding, Finding) async for page in pages for finding in page.findings)

    def list_observations(
        self, sweep_id: str, **filters: Unpack[ObservationFilters]
    ) -> AsyncIterator[Observation]:
        """Observations, in a stable order. The filters are those of `Client.list_observations`."""
        return self._observations(_calls.observations(sweep_id, filters))

    async def diff_sweeps(self, before: str, after: str) -> Diff:
        """What changed, what is new and what went away between two finished sweeps."""
        request = _calls.texts(service_pb2.DiffSweepsRequest, before=before, after=after)
        return from_proto((await self._call("DiffSweeps", request)).diff, Diff)

    async def list_schedules(self) -> list[Schedule]:
        """Those that the daemon's settings name."""
        response = await self._call("ListSchedules", service_pb2.ListSchedulesRequest())
        return [from_proto(schedule, Schedule) for schedule in response.schedules]

    async def trigger_schedule(self, name: str) -> Sweep:
        """Queue a schedule's sweep now, or return the one that is queued or running already."""
        request = _calls.texts(service_pb2.TriggerScheduleRequest, name=name)
        return from_proto((await self._call("TriggerSchedule", request)).sweep, Sweep)

    async def list_baselines(self) -> list[Baseline]:
        """The pinned baselines."""
        response = await self._call("ListBaselines", service_pb2.ListBaselinesRequest())
        return [from_proto(baseline, Baseline) for baseline in response.baselines]

    async def pin_baseline(self, sweep_id: str, *, schedule: str = "") -> Baseline:
        """Make a finished sweep the baseline of a schedule: by default, of its own."""
        request = _calls.texts(service_pb2.PinBaselineRequest, sweep_id=sweep_id, schedule=schedule)
        return from_proto((await self._call("PinBaseline", request)).baseline, Baseline)

    async def unpin_baseline(self, schedule: str) -> Baseline:
        """Leave a schedule without a baseline. Returns the one that it had."""
        request = _calls.texts(service_pb2.UnpinBaselineRequest, schedule=schedule)
        return from_proto((await self._call("UnpinBaseline", request)).baseline, Baseline)

    async def list_waivers(self) -> list[Waiver]:
        """Oldest first, expired ones included."""
        response = await self._call("ListWaivers", service_pb2.ListWaiversRequest())
        return [from_proto(waiver, Waiver) for waiver in response.waivers]

    async def add_waiver(
        self, reason: str, expires_at: datetime, **selectors: Unpack[WaiverSelectors]
    ) -> Waiver:
        """Silence the findings that fit every selector given: see `Waiver`."""
        request = _calls.waiver(reason, expires_at, selectors)
        return from_proto((await self._call("AddWaiver", request)).waiver, Waiver)

    async def remove_waiver(self, waiver_id: str) -> Waiver:
        """Returns it as it was."""
        request = _calls.texts(service_pb2.RemoveWaiverRequest, waiver_id=waiver_id)
        return from_proto((await self._call("RemoveWaiver", request)).waiver, Waiver)

    async def list_suspects(self) -> list[Suspect]:
        """The accusations against devices that still stand."""
        response = await self._call("ListSuspects", service_pb2.ListSuspectsRequest())
        return [from_proto(suspect, Suspect) for suspect in response.suspects]

    async def explain_finding(
        self, finding_id: str, *, sweep_id: str = "", on_progress: OnProgress | None = None
    ) -> Explanation:
        """Rerun a finding's case for its cause, its first op and the flags that remove it."""
        request = _calls.texts(
            service_pb2.ExplainFindingRequest, finding_id=finding_id, sweep_id=sweep_id
        )
        gathered = await self._inquire("ExplainFinding", request, on_progress)
        return from_proto(gathered.last.explanation, Explanation)

    async def write_reproducer(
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
        gathered = await self._inquire("WriteReproducer", request, on_progress)
        await asyncio.to_thread(write_files, folder, gathered.files)
        return from_proto(gathered.last.reproducer, Reproducer)

    async def measure_tolerances(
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
        gathered = await self._inquire("MeasureTolerances", request, on_progress)
        return from_proto(gathered.last.tolerances, Tolerances)

    def _observations(
        self, request: service_pb2.ListObservationsRequest
    ) -> AsyncIterator[Observation]:
        pages = self._pages("ListObservations", request)
        return (from_proto(one, Observation) async for page in pages for one in page.observations)

    async def _pages(self, method: str, request: Any) -> AsyncIterator[Any]:
        while True:
            page = await self._call(method, request)
            yield page
            if not _calls.turn_page(request, page):
                return

    async def _call(self, method: str, request: Any) -> Any:
        with self._calling():
            return await getattr(self._stub, method)(
                request, timeout=self._endpoint.timeout, metadata=self._endpoint.access.metadata
            )

    async def _stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        with self._calling():
            stream = getattr(self._stub, method)(request, metadata=self._endpoint.access.metadata)
            try:
                async for response in stream:
                    yield response
            finally:
                stream.cancel()

    async def _inquire(
        self, method: str, request: Any, on_progress: OnProgress | None
    ) -> _calls.Gathering:
        gathered = _calls.Gathering()
        async with aclosing(self._stream(method, request)) as responses:
            async for response in responses:
                if progress := gathered.take(response):
                    await _tell(on_progress, progress)
        return gathered

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._endpoint.calling():
            # A channel is bound to the loop that it is made in, and the constructor may have none.
            if self._channel is None:
                self._channel = self._endpoint.channel(grpc.aio)
                self._stub = service_pb2_grpc.SamebitsServiceStub(self._channel)
                self._loop = asyncio.get_running_loop()
            if self._loop is not asyncio.get_running_loop():
                raise SamebitsError("this client belongs to another event loop: make one in each")
            yield
