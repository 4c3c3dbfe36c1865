"""The methods of both clients, written once as coroutines.

`AsyncClient` inherits them. `Client` runs each one to its end, on blocking gRPC calls. To add a
method, write it here and add one line to `Client`.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, Unpack

from samebits import _calls
from samebits._calls import (
    FindingFilters,
    ObservationFilters,
    OnProgress,
    SweepOptions,
    WaiverSelectors,
)
from samebits._convert import from_proto
from samebits._endpoint import Endpoint, InterruptionError
from samebits._files import Folder, require_free
from samebits._reconnecting import SubmitRetries, WatchRetries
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
from samebits.v1 import service_pb2


class ClientMethods(ABC):
    """A subclass supplies the five steps that wait. Nothing else here may use asyncio."""

    _endpoint: Endpoint

    @abstractmethod
    async def _call(self, method: str, request: Any) -> Any: ...

    @abstractmethod
    def _stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def _notify(self, callback: Callable[[Any], object], value: object) -> None: ...

    @abstractmethod
    async def _write_files(self, folder: Folder, files: Mapping[str, bytearray]) -> None: ...

    async def sweep(
        self,
        *suites: str,
        on_change: Callable[[Sweep], object] | None = None,
        request_id: str = "",
        **options: Unpack[SweepOptions],
    ) -> Report:
        """Start a sweep, wait for it and return its report.

        `on_change` is called with the sweep as it progresses. With `AsyncClient` it may be async.

        Raises InvalidRequestError if the sweep is rejected. A sweep that fails or is cancelled
        returns a report whose `exit_status()` is not 0.
        """
        sweep = await self.start_sweep(*suites, request_id=request_id, **options)
        async with aclosing(self.watch_sweep(sweep.id)) as changes:
            async for change in changes:
                if on_change is not None:
                    await self._notify(on_change, change)
                _calls.raise_if_rejected(change)
        return await self.get_report(sweep.id)

    async def start_sweep(
        self, *suites: str, request_id: str = "", **options: Unpack[SweepOptions]
    ) -> Sweep:
        """Queue a sweep and return at once. The options are the fields of `SweepRequest`.

        If the connection drops, the call is retried, and still queues only one sweep. Calls with
        the same `request_id`, such as those of a retried CI job, also share one sweep.
        """
        request, attempts = _calls.start(suites, options, request_id), SubmitRetries(self._endpoint)
        while True:
            try:
                return from_proto((await self._call("StartSweep", request)).sweep, Sweep)
            except InterruptionError as error:
                await self._sleep(attempts.pause_after(error))

    async def watch_sweep(self, sweep_id: str) -> AsyncGenerator[Sweep, None]:
        """Yield the sweep now, and again after each change until it is finished.

        It reconnects if the daemon restarts.
        """
        watch = WatchRetries(self._endpoint, sweep_id)
        while not watch.finished:
            request = _calls.sweep_request(service_pb2.WatchSweepRequest, watch.sweep_id)
            try:
                async with aclosing(self._stream("WatchSweep", request)) as responses:
                    async for response in responses:
                        if watch.is_update(sweep := from_proto(response.sweep, Sweep)):
                            yield sweep
                watch.require_finished()
            except InterruptionError as error:
                if not watch.finished:
                    await self._sleep(watch.pause_after(error))

    async def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask a sweep to end, without waiting for it. Harmless on a finished one."""
        request = _calls.sweep_request(service_pb2.CancelSweepRequest, sweep_id)
        return from_proto((await self._call("CancelSweep", request)).sweep, Sweep)

    async def get_sweep(self, sweep_id: str) -> Sweep:
        """The sweep in its current state."""
        request = _calls.sweep_request(service_pb2.GetSweepRequest, sweep_id)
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
                await self._call(
                    "GetDiff", _calls.sweep_request(service_pb2.GetDiffRequest, sweep.id)
                )
            ),
        )

    def list_sweeps(self, *, limit: int | None = None) -> AsyncIterator[Sweep]:
        """Sweeps, newest first."""
        pages = self._pages("ListSweeps", _calls.sweeps(limit))
        return _first(
            (from_proto(one, Sweep) async for page in pages for one in page.sweeps), limit
        )

    async def list_devices(self, sweep_id: str | None = None) -> list[Device]:
        """A sweep's devices or, without one, the fleet's as they are now."""
        request = _calls.sweep_request(service_pb2.ListDevicesRequest, sweep_id)
        response = await self._call("ListDevices", request)
        return [from_proto(device, Device) for device in response.devices]

    async def get_inventory(self) -> Inventory:
        """Probe the fleet: its devices, and the hardware that cannot be swept."""
        response = await self._call("GetInventory", service_pb2.GetInventoryRequest())
        return from_proto(response.inventory, Inventory)

    def list_findings(
        self, sweep_id: str, **filters: Unpack[FindingFilters]
    ) -> AsyncIterator[Finding]:
        """Findings, worst first.

        The filters `kinds`, `severities`, `checks`, `configs`, `devices`, `dtypes` and `match`
        take the same values as in a request.
        """
        pages = self._pages("ListFindings", _calls.findings(sweep_id, filters))
        return (from_proto(finding, Finding) async for page in pages for finding in page.findings)

    def list_observations(
        self, sweep_id: str, **filters: Unpack[ObservationFilters]
    ) -> AsyncIterator[Observation]:
        """Observations, in a stable order.

        The filters `statuses`, `checks`, `configs`, `devices`, `dtypes` and `match` take the same
        values as in a request.
        """
        return self._observations(_calls.observations(sweep_id, filters))

    async def diff_sweeps(self, before: str, after: str) -> Diff:
        """What changed, what is new and what went away between two finished sweeps."""
        request = _calls.text_request(service_pb2.DiffSweepsRequest, before=before, after=after)
        return from_proto((await self._call("DiffSweeps", request)).diff, Diff)

    async def list_schedules(self) -> list[Schedule]:
        """The schedules in the daemon's settings."""
        response = await self._call("ListSchedules", service_pb2.ListSchedulesRequest())
        return [from_proto(schedule, Schedule) for schedule in response.schedules]

    async def trigger_schedule(self, name: str) -> Sweep:
        """Queue a schedule's sweep now, or return the one that is queued or running already."""
        request = _calls.text_request(service_pb2.TriggerScheduleRequest, name=name)
        return from_proto((await self._call("TriggerSchedule", request)).sweep, Sweep)

    async def list_baselines(self) -> list[Baseline]:
        """The pinned baselines."""
        response = await self._call("ListBaselines", service_pb2.ListBaselinesRequest())
        return [from_proto(baseline, Baseline) for baseline in response.baselines]

    async def pin_baseline(self, sweep_id: str, *, schedule: str = "") -> Baseline:
        """Make a finished sweep the baseline of a schedule, by default the sweep's own."""
        request = _calls.text_request(
            service_pb2.PinBaselineRequest, sweep_id=sweep_id, schedule=schedule
        )
        return from_proto((await self._call("PinBaseline", request)).baseline, Baseline)

    async def unpin_baseline(self, schedule: str) -> Baseline:
        """Leave a schedule without a baseline. Returns the one that it had."""
        request = _calls.text_request(service_pb2.UnpinBaselineRequest, schedule=schedule)
        return from_proto((await self._call("UnpinBaseline", request)).baseline, Baseline)

    async def list_waivers(self) -> list[Waiver]:
        """The waivers, oldest first, expired ones included."""
        response = await self._call("ListWaivers", service_pb2.ListWaiversRequest())
        return [from_proto(waiver, Waiver) for waiver in response.waivers]

    async def add_waiver(
        self, reason: str, expires_at: datetime, **selectors: Unpack[WaiverSelectors]
    ) -> Waiver:
        """Silence the findings that fit every selector given: see `Waiver`."""
        request = _calls.waiver(reason, expires_at, selectors)
        return from_proto((await self._call("AddWaiver", request)).waiver, Waiver)

    async def remove_waiver(self, waiver_id: str) -> Waiver:
        """Delete a waiver, and return it."""
        request = _calls.text_request(service_pb2.RemoveWaiverRequest, waiver_id=waiver_id)
        return from_proto((await self._call("RemoveWaiver", request)).waiver, Waiver)

    async def list_suspects(self) -> list[Suspect]:
        """The suspect devices: one record for each finding that has not been cleared."""
        response = await self._call("ListSuspects", service_pb2.ListSuspectsRequest())
        return [from_proto(suspect, Suspect) for suspect in response.suspects]

    async def explain_finding(
        self,
        finding_id: str,
        *,
        sweep_id: str = "",
        budget_seconds: float | None = None,
        on_progress: OnProgress | None = None,
        on_partial: Callable[[Explanation], object] | None = None,
    ) -> Explanation:
        """Rerun a finding's case to find its cause, its first op and the flags that remove it.

        This method, `write_reproducer` and `measure_tolerances` wait in the same queue as sweeps,
        and have no time limit. Without `sweep_id`, the newest sweep with the finding is used.
        After `budget_seconds` it returns what it has. `on_partial` is given the result so far.
        """
        request = _calls.explanation(finding_id, sweep_id, budget_seconds)
        received = await self._inquire(
            "ExplainFinding", request, on_progress, on_partial, Explanation
        )
        return from_proto(received.last.explanation, Explanation)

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
        received = await self._inquire("WriteReproducer", request, on_progress)
        await self._write_files(folder, received.files)
        return from_proto(received.last.reproducer, Reproducer)

    async def measure_tolerances(
        self,
        sweep_id: str,
        *,
        match: Sequence[str] = (),
        margin: float | None = None,
        runs: int | None = None,
        on_progress: OnProgress | None = None,
        on_partial: Callable[[Tolerances], object] | None = None,
    ) -> Tolerances:
        """Fit tolerances to reruns of a sweep's cases, and check them on further runs."""
        request = _calls.tolerances(sweep_id, match=match, margin=margin, runs=runs)
        received = await self._inquire(
            "MeasureTolerances", request, on_progress, on_partial, Tolerances
        )
        return from_proto(received.last.tolerances, Tolerances)

    def _observations(
        self, request: service_pb2.ListObservationsRequest
    ) -> AsyncIterator[Observation]:
        pages = self._pages("ListObservations", request)
        return (from_proto(one, Observation) async for page in pages for one in page.observations)

    async def _pages(self, method: str, request: Any) -> AsyncIterator[Any]:
        while True:
            page = await self._call(method, request)
            yield page
            if not _calls.ask_for_next_page(request, page):
                return

    async def _inquire(
        self,
        method: str,
        request: Any,
        on_progress: OnProgress | None,
        on_partial: Callable[[Any], object] | None = None,
        record: type = object,
    ) -> _calls.InquiryResponses:
        received = _calls.InquiryResponses()
        async with aclosing(self._stream(method, request)) as responses:
            async for response in responses:
                if (progress := received.take(response)) and on_progress is not None:
                    await self._notify(on_progress, progress)
                if on_partial and response.HasField("so_far"):
                    await self._notify(on_partial, from_proto(response.so_far, record))
        return received


async def _first(sweeps: AsyncIterator[Sweep], limit: int | None) -> AsyncIterator[Sweep]:
    """Like `itertools.islice`, it fetches nothing beyond the limit."""
    for _ in itertools.count() if limit is None else range(limit):
        if (sweep := await anext(sweeps, None)) is None:
            return
        yield sweep
