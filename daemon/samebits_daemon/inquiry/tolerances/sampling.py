"""Runs the rows' samples again, in fresh processes on a few devices of each kind."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from samebits.errors import UnavailableError
from samebits.records import Device, Status
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.tolerances.rows import Row, Series, of_sample
from samebits_daemon.messages import Result
from samebits_daemon.messages.tolerances import Bracket, Bracketed, Reenter, Reentered, Task
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.tensors.bounds import widest

_PEERS = 2  # peers agree bit for bit, or the sweep would have said so
_FEWEST_PROCESSES = 2


class Sampler:
    def __init__(self, inquiry: Inquiry, peers: Mapping[str, Sequence[Device]], runs: int) -> None:
        self._inquiry, self._peers = inquiry, peers
        self._processes = min(max(inquiry.sweep.request.processes, _FEWEST_PROCESSES), runs)
        self._runs = math.ceil(runs / self._processes)  # in each process
        self._devices: dict[str, list[Device]] = {}

    def find_devices(self, rows: Sequence[Row]) -> None:
        """Refuses the rows that no device is left for, and raises if that is all of them."""
        absent: dict[str, str] = {}
        for group in dict.fromkeys(row.peer_group for row in rows):
            present = []
            for swept in self._peers[group]:
                try:
                    present.append(self._unchanged(swept))
                except UnavailableError as error:
                    absent.setdefault(group, str(error))
            self._devices[group] = present[:_PEERS]
        self._inquiry.raise_if_stopped()
        if absent and not any(self._devices.values()):
            raise UnavailableError(next(iter(absent.values())))
        for row in rows:
            if devices := self._devices[row.peer_group]:
                row.change(devices=tuple(device.id for device in devices))
            else:
                row.refuse(absent[row.peer_group], status=Status.LOST)

    def _unchanged(self, swept: Device) -> Device:
        if (device := self._inquiry.device(swept.id)).peer_group != swept.peer_group:
            raise UnavailableError(
                f"the torch, driver, libraries or variables of {swept.id} have changed since the "
                "sweep, whose verdicts no longer hold for it: sweep again"
            )
        return device

    def run(self, wanted: Sequence[tuple[Row, Series]]) -> None:
        """Runs the samples again. Each kind of device works in parallel with the others."""
        lanes: dict[str, dict[str, list[tuple[Row, Series]]]] = defaultdict(dict)
        for row, series in wanted:
            lanes[row.peer_group].setdefault(row.tolerance.config, []).append((row, series))

        def run_group(group: str) -> None:
            devices = self._devices[group]
            for config, lane in lanes[group].items():
                for process in range(self._processes):
                    self._process(devices[process % len(devices)], config, lane, process)

        pool = ThreadPoolExecutor(max(len(lanes), 1), thread_name_prefix="kind")
        try:
            list(pool.map(run_group, lanes))
        finally:
            pool.shutdown(wait=False)  # after an interrupt, closing the fleet ends the threads
        self._inquiry.raise_if_stopped()

    def _process(
        self, device: Device, config: str, lane: Sequence[tuple[Row, Series]], number: int
    ) -> None:
        wanted = [(row, series) for row, series in lane if not row.settled]
        tasks = [self._task(row, series) for row, series in wanted]
        batches = self._inquiry.dispatcher.batches(
            device, self._inquiry.configs[config].flags, tasks, process=number
        )
        results = (result for batch in batches for _, result in batch)
        for result, (row, series) in zip(results, wanted, strict=True):
            self._record(row, series, device, result)

    def _task(self, row: Row, series: Series) -> Task:
        # A row's steady samples share its runs, or an op of a hundred samples would cost 10,000.
        share = max(2, math.ceil(self._runs / len(row.series)))
        is_gradcheck = row.tolerance.check in GRADCHECKS
        return (Reenter if is_gradcheck else partial(Bracket, variant=series.variant))(
            series.case.with_forms([row.tolerance.variant]),
            row.tolerance.check,
            runs=self._runs,
            steady_runs=share if series.steady else 0,
            seconds=self._inquiry.sweep.request.timeout_seconds / 2,
        )

    def _record(self, row: Row, series: Series, device: Device, result: Result) -> None:
        answer = result.answer
        if result.status is not Status.OK or not isinstance(answer, Bracketed | Reentered):
            why = f"{result.status} when it was run again on {device.id}: {result.reason}"
            row.refuse(of_sample(series.case, why), status=result.status)
            return
        series.runs += answer.runs
        if isinstance(answer, Bracketed):
            series.bounds = tuple(dict.fromkeys(series.bounds + answer.bounds))
            series.by_device.setdefault(device.id, []).append(answer.bounds)
            series.plain = tuple(dict.fromkeys(series.plain + answer.plain))
            varied = bool(series.bounds[1:] or series.plain[1:])
            varied_here = bool(answer.bounds[1:] or answer.plain[1:])
            series.by_process = (series.by_process or series.steady) and varied and not varied_here
        else:
            series.nondet_tol = max(series.nondet_tol, answer.nondet_tol)
            series.widest = widest(series.widest, answer.widest)
            varied = varied_here = any(each.max_abs for each in answer.widest)
        series.steady &= not varied
        series.cut_short |= varied_here and answer.runs < self._runs
