"""The blocking client."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self, Unpack

import grpc

from samebits import _calls
from samebits._address import DEFAULT_ADDRESS
from samebits._calls import DEFAULT_TIMEOUT, FindingFilters, ObservationFilters, SweepOptions
from samebits._convert import from_proto
from samebits.records import Device, Finding, Inventory, Observation, Report, Sweep
from samebits.v1 import service_pb2, service_pb2_grpc


class Client:
    """A connection to a daemon. Threads may share it.

    A `sweep_id` is a whole id, a unique prefix of one, or "latest". A bare string where a sequence
    is expected means one item, and enums may be given as text. Methods raise only `SamebitsError`
    and its subclasses.

    Args:
        address: The daemon's HOST:PORT. Nothing is contacted before the first call.
        timeout: Seconds for each call or page, or None for no limit. Waiting for a sweep has none.
    """

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        self._endpoint = _calls.Endpoint(address, timeout)
        self._channel = grpc.insecure_channel(self._endpoint.target, self._endpoint.options)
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
        **options: Unpack[SweepOptions],
    ) -> Report:
        """Start a sweep, wait for it and return its report. `on_change` is told its progress.

        Raises InvalidRequestError if it is rejected. One that fails or is cancelled gives a
        report, whose `exit_status()` is not 0.
        """
        sweep = self.start_sweep(*suites, **options)
        for change in self.watch_sweep(sweep.id):
            if on_change is not None:
                on_change(change)
            _calls.raise_if_rejected(change)
        return self.get_report(sweep.id)

    def start_sweep(self, *suites: str, **options: Unpack[SweepOptions]) -> Sweep:
        """Queue a sweep and return at once. The options are the fields of `SweepRequest`."""
        response = self._call(self._stub.StartSweep, _calls.start(suites, options))
        return from_proto(response.sweep, Sweep)

    def watch_sweep(self, sweep_id: str) -> Iterator[Sweep]:
        """The sweep as it stands, then as it changes. The last one is finished."""
        request = _calls.naming(service_pb2.WatchSweepRequest, sweep_id)
        with self._endpoint.calling():
            stream = self._stub.WatchSweep(request)
            try:
                for response in stream:
                    yield from_proto(response.sweep, Sweep)
            finally:
                stream.cancel()

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Ask a sweep to end, without waiting for it. Harmless on a finished one."""
        request = _calls.naming(service_pb2.CancelSweepRequest, sweep_id)
        return from_proto(self._call(self._stub.CancelSweep, request).sweep, Sweep)

    def get_sweep(self, sweep_id: str) -> Sweep:
        """The sweep as it stands."""
        request = _calls.naming(service_pb2.GetSweepRequest, sweep_id)
        return from_proto(self._call(self._stub.GetSweep, request).sweep, Sweep)

    def get_report(self, sweep_id: str) -> Report:
        """The sweep with its devices, its observations that were not ok, and its findings."""
        sweep = self.get_sweep(sweep_id)
        return Report(
            sweep=sweep,
            devices=tuple(self.list_devices(sweep.id)),
            gaps=tuple(self._observations(_calls.observations(sweep.id, {}, gaps_only=True))),
            findings=tuple(self.list_findings(sweep.id)),
        )

    def list_sweeps(self, *, limit: int | None = None) -> Iterator[Sweep]:
        """Sweeps, newest first."""
        pages = self._pages(self._stub.ListSweeps, _calls.sweeps(limit))
        sweeps = (from_proto(sweep, Sweep) for page in pages for sweep in page.sweeps)
        return itertools.islice(sweeps, limit)

    def list_devices(self, sweep_id: str | None = None) -> list[Device]:
        """A sweep's devices or, without one, the fleet's as they are now."""
        request = _calls.naming(service_pb2.ListDevicesRequest, sweep_id)
        response = self._call(self._stub.ListDevices, request)
        return [from_proto(device, Device) for device in response.devices]

    def get_inventory(self) -> Inventory:
        """Probe the fleet: its devices, and the hardware that cannot be swept."""
        request = service_pb2.GetInventoryRequest()
        return from_proto(self._call(self._stub.GetInventory, request).inventory, Inventory)

    def list_findings(self, sweep_id: str, **filters: Unpack[FindingFilters]) -> Iterator[Finding]:
        """Findings, worst first.

        The filters `kinds`, `severities`, `checks`, `configs`, `devices` and `dtypes` hold exact
        values, and `match` globs on workload names.
        """
        pages = self._pages(self._stub.ListFindings, _calls.findings(sweep_id, filters))
        return (from_proto(finding, Finding) for page in pages for finding in page.findings)

    def list_observations(
        self, sweep_id: str, **filters: Unpack[ObservationFilters]
    ) -> Iterator[Observation]:
        """Observations, in a stable order.

        The filters `statuses`, `checks`, `configs`, `devices` and `dtypes` hold exact values, and
        `match` globs on workload names.
        """
        return self._observations(_calls.observations(sweep_id, filters))

    def _observations(self, request: service_pb2.ListObservationsRequest) -> Iterator[Observation]:
        pages = self._pages(self._stub.ListObservations, request)
        return (from_proto(one, Observation) for page in pages for one in page.observations)

    def _pages(self, method: Any, request: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request)
            yield page
            if not _calls.turn_page(request, page):
                return

    def _call(self, method: Any, request: Any) -> Any:
        with self._endpoint.calling():
            return method(request, timeout=self._endpoint.timeout)
