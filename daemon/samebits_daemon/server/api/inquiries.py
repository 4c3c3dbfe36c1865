"""The calls that run a finished sweep's cases again. Each sends progress, and then its result."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from grpc import ServicerContext

from samebits._convert import to_proto
from samebits.v1 import service_pb2 as api
from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.repro import reproduce
from samebits_daemon.inquiry.tolerances import measure_tolerances
from samebits_daemon.server.api.service_base import ServiceBase, errors_as_status, required
from samebits_daemon.sweep.planning.requests import require_listed

Response = TypeVar("Response")
Result = TypeVar("Result")

_PIECE_BYTES = 1 << 20  # well within what any gRPC client takes by default


class InquiryCalls(ServiceBase):
    def ExplainFinding(
        self, request: api.ExplainFindingRequest, context: ServicerContext
    ) -> Iterator[api.ExplainFindingResponse]:
        with errors_as_status(context):
            sweep_id, finding = self._store.findings.get_finding(
                request.finding_id, request.sweep_id
            )
            budget = request.budget_seconds if request.HasField("budget_seconds") else None
            explanation = yield from self._inquire(
                context,
                sweep_id,
                lambda inquiry: explain(inquiry, finding, budget_seconds=budget),
                api.ExplainFindingResponse,
            )
            yield api.ExplainFindingResponse(explanation=to_proto(explanation))

    def WriteReproducer(
        self, request: api.WriteReproducerRequest, context: ServicerContext
    ) -> Iterator[api.WriteReproducerResponse]:
        with errors_as_status(context):
            sweep_id, finding = self._store.findings.get_finding(
                request.finding_id, request.sweep_id
            )
            shrink = request.shrink or not request.HasField("shrink")
            reproducer, files = yield from self._inquire(
                context,
                sweep_id,
                lambda inquiry: reproduce(inquiry, finding, shrink=shrink),
                api.WriteReproducerResponse,
            )
            for name, data in files.items():
                for start in range(0, len(data) or 1, _PIECE_BYTES):
                    piece = data[start : start + _PIECE_BYTES]
                    yield api.WriteReproducerResponse(file=name, data=piece)
            yield api.WriteReproducerResponse(reproducer=to_proto(reproducer))

    def MeasureTolerances(
        self, request: api.MeasureTolerancesRequest, context: ServicerContext
    ) -> Iterator[api.MeasureTolerancesResponse]:
        with errors_as_status(context):
            tolerances = yield from self._inquire(
                context,
                self._store.sweeps.get_sweep(required(request.sweep_id)).id,
                lambda inquiry: measure_tolerances(
                    inquiry,
                    match=tuple(request.match),
                    margin=request.margin if request.HasField("margin") else None,
                    runs=request.runs if request.HasField("runs") else None,
                ),
                api.MeasureTolerancesResponse,
            )
            yield api.MeasureTolerancesResponse(tolerances=to_proto(tolerances))

    def _inquire(
        self,
        context: ServicerContext,
        sweep_id: str,
        work: Callable[[Inquiry], Result],
        response: Callable[..., Response],
    ) -> Generator[Response, None, Result]:
        """Run the work in its own thread, so that a slow client does not hold up the fleet."""
        listed = {file.stem for file in self._settings().suite_files}
        for suite in self._store.sweeps.get_plan(sweep_id).suites:
            require_listed(suite, sweep_id, listed)
        stop = threading.Event()
        if not context.add_callback(stop.set):
            stop.set()
        responses: SimpleQueue[Response | None] = SimpleQueue()

        def say(line: str) -> None:
            responses.put(response(progress=line.encode(errors="backslashreplace").decode()))

        def share(so_far: object) -> None:
            responses.put(response(so_far=to_proto(so_far)))

        def in_turn() -> Result:
            with (
                self._queue.turn(stop, lambda: say("waiting for the sweeps ahead")),
                Inquiry(
                    self._store, self._fleet, sweep_id, stop=stop, say=say, share=share
                ) as inquiry,
            ):
                return work(inquiry)

        with self._inquiries.taken(), ThreadPoolExecutor(1, "inquiry") as thread:
            outcome = thread.submit(in_turn)
            outcome.add_done_callback(lambda _: responses.put(None))
            try:
                while (each := responses.get()) is not None:
                    yield each
            finally:
                stop.set()
            return outcome.result()
