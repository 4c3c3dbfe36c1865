"""Collects a trace's rows, and packs them into chunks once their digests have reached the host."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from samebits_daemon.model.recordings import STATE
from samebits_daemon.model.traces import INPUT, OP, OUTPUT, SKETCH, Chunk, Event, Site
from samebits_daemon.tracer.digests import Digests, Results, Transfer

NO_DIGEST = -1  # in place of a ticket
_NO_SKETCH = [0.0] * (SKETCH + 1)


class Input(NamedTuple):
    ticket: int
    writer: int
    layout: int
    elements: int


class Output(NamedTuple):
    ticket: int
    previous: int
    elements: int
    precision: int


class Rows:
    def __init__(self) -> None:
        self.digests = Digests()
        self.op_count = self.output_count = 0
        self._names: dict[str, int] = {}
        self._sites: dict[Site, int] = {}
        self._chunk = UnpackedChunk()

    @property
    def has_new_ops(self) -> bool:
        return bool(self._chunk.ops)

    def knows(self, site: Site) -> bool:
        return site in self._sites

    def index_of(self, site: Site) -> int:
        if site not in self._sites:
            self._sites[site] = len(self._sites)
            self._chunk.sites.append(site)
        return self._sites[site]

    def add_op(
        self,
        name: str,
        site: Site,
        position: int,
        inputs: list[Input],
        outputs: list[Output],
        arguments: int,
        generator: int,
    ) -> None:
        chunk = self._chunk
        if name not in self._names:
            self._names[name] = len(self._names)
            chunk.names.append(name)
        where = (self._names[name], self.index_of(site), position & 0xFFFFFFFF)
        chunk.ops.append(OP.pack(*where, len(inputs), len(outputs), arguments, generator))
        chunk.inputs += inputs
        chunk.outputs += outputs
        self.op_count += 1
        self.output_count += len(outputs)

    def add_event(self, kind: str, name: str = "", value: object = "") -> None:
        self._chunk.events.append(Event(self.op_count, kind, name, str(value)))

    def add_state(self, step: int, tickets: Iterable[int]) -> None:
        """One digest and one sketch will stand for all these tensors, in any order."""
        self._chunk.states.append((self.op_count, step, list(tickets)))

    def send(self, step: int) -> "SentChunk":
        chunk, self._chunk = self._chunk, UnpackedChunk()
        return SentChunk(step, chunk, self.digests.send())


class UnpackedChunk:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.sites: list[Site] = []
        self.events: list[Event] = []
        self.states: list[tuple[int, int, list[int]]] = []
        self.ops: list[bytes] = []
        self.inputs: list[Input] = []
        self.outputs: list[Output] = []


class SentChunk(NamedTuple):
    step: int
    rows: UnpackedChunk
    transfer: Transfer

    def packed(self) -> Chunk:
        """Waits for the devices, unless the transfer is ready."""
        rows, results = self.rows, self.transfer.results()
        digests, sketch = [*results.digests, 0], results.sketches.get  # NO_DIGEST picks the 0
        inputs = [INPUT.pack(digests[ticket], *rest) for ticket, *rest in rows.inputs]
        outputs = [
            OUTPUT.pack(digests[ticket], *rest, *sketch(ticket, _NO_SKETCH))
            for ticket, *rest in rows.outputs
        ]
        states = [
            Event(op, STATE, str(step), _state(tickets, results))
            for op, step, tickets in rows.states
        ]
        return Chunk(
            self.step,
            tuple(rows.names),
            tuple(rows.sites),
            (*rows.events, *states),
            *(b"".join(each) for each in (rows.ops, inputs, outputs)),
        )


def _state(tickets: list[int], results: Results) -> str:
    digest = sum(results.digests[ticket] for ticket in tickets) % 2**64
    sketches = [results.sketches.get(ticket, _NO_SKETCH) for ticket in tickets]
    norms, *projections = zip(_NO_SKETCH, *sketches, strict=True)
    numbers = (math.hypot(*norms), *map(sum, projections))
    return " ".join([f"{digest:016x}", *(f"{number:.10g}" for number in numbers)])
