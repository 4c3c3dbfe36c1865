"""The asyncio client."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Self, Unpack

import grpc

from samebits import _calls
from samebits._address import DEFAULT_ADDRESS
from samebits._calls import DEFAULT_TIMEOUT, FindingFilters, ObservationFilters, SweepOptions
from samebits._convert import from_proto
from samebits.errors import SamebitsError
from samebits.records import Device, Finding, Inventory, Observation, Report, Sweep
from samebits.v1 import service_pb2, service_pb2_grpc


class AsyncClient:
    """`Client` for asyncio: the same methods, awaited, or read with `async for`.

    It belongs to the event loop of its first call.
    """

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        self._endpoint = _calls.Endpoint(address, timeout)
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
        **options: Unpack[SweepOptions],
    ) -> Report:
        """Start a sweep, wait for it and return its report. `on_change` may be async.

        Raises InvalidRequestError if it is rejected. One that fails or is cancelled gives a
        report, whose `exit_status()` is not 0.
        """
        sweep = await self.start_sweep(*suites, **options)
        async with aclosing(self.watch_sweep(sweep.id)) as changes:
            async for change in changes:
                if on_change is not None and inspect.isawaitable(told := on_change(change)):
                    await told
                _calls.raise_if_rejected(change)
        return await self.get_report(sweep.id)

    async def start_sweep(self, *suites: str, **options: Unpack[SweepOptions]) -> Sweep:
        """Queue a sweep and return at once. The options are the fields of `SweepRequest`."""
        response = await self._call("StartSweep", _calls.start(suites, options))
        return from_proto(response.sweep, Sweep)

    async def watch_sweep(self, sweep_id: str) -> AsyncGenerator[Sweep, None]:
        """The sweep as it stands, then as it changes. The last one is finished."""
        request = _calls.naming(service_pb2.WatchSweepRequest, sweep_id)
        with self._calling():
            stream = self._stub.WatchSweep(request)
            try:
                async for response in stream:
                    yield from_proto(response.sweep, Sweep)
            finally:
                stream.cancel()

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
        return Report(
            sweep=sweep,
            devices=tuple(await self.list_devices(sweep.id)),
            gaps=tuple([gap async for gap in gaps]),
            findings=tuple([finding async for finding in self.list_findings(sweep.id)]),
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
            return await getattr(self._stub, method)(request, timeout=self._endpoint.timeout)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._endpoint.calling():
            # A channel is bound to the loop that it is made in, and the constructor may have none.
            if self._channel is None:
                endpoint = self._endpoint
                self._channel = grpc.aio.insecure_channel(endpoint.target, endpoint.options)
                self._stub = service_pb2_grpc.SamebitsServiceStub(self._channel)
                self._loop = asyncio.get_running_loop()
            if self._loop is not asyncio.get_running_loop():
                raise SamebitsError("this client belongs to another event loop: make one in each")
            yield
