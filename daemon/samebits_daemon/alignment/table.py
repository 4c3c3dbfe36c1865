"""A trace as numpy arrays, with one row for each op, input and output."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits_daemon.model import traces
from samebits_daemon.model.traces import UNINITIALISED, Chunk, Event, Site

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = NDArray[Any]


def _dtype(fields: dict[str, str]) -> np.dtype[Any]:
    return np.dtype([(name, f"<{code}") for name, code in fields.items()])


_OP, _INPUT, _OUTPUT = map(_dtype, (traces.OP_FIELDS, traces.INPUT_FIELDS, traces.OUTPUT_FIELDS))


class Table:
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        """Raises ValueError if the rows do not fit together."""
        self.names: list[str] = []
        self.sites: list[Site] = []
        self.events: dict[str, list[Event]] = defaultdict(list)
        self.steps: dict[int, range] = {}  # the ops of each step that has any
        ops, inputs, outputs = bytearray(), bytearray(), bytearray()
        for chunk in chunks:
            self.names += chunk.names
            self.sites += chunk.sites
            for event in chunk.events:
                self.events[event.kind].append(event)
            if chunk.ops:
                start = self.steps.get(chunk.step, range(len(ops) // _OP.itemsize, 0)).start
                ops += chunk.ops
                self.steps[chunk.step] = range(start, len(ops) // _OP.itemsize)
            inputs += chunk.inputs
            outputs += chunk.outputs
        self.ops: Rows = np.frombuffer(ops, _OP)
        self.inputs: Rows = np.frombuffer(inputs, _INPUT)
        self.outputs: Rows = np.frombuffer(outputs, _OUTPUT)
        self.first_input, self.first_output = (
            np.concatenate([[0], self.ops[name].cumsum(dtype=np.int64)])
            for name in ("inputs", "outputs")
        )
        if not self._is_consistent():
            raise ValueError("its rows do not fit together")

    def _is_consistent(self) -> bool:
        writers, previous = self.inputs["writer"], self.outputs["previous"]
        lowest = UNINITIALISED - len(self.sites)
        return bool(
            (self.first_input[-1], self.first_output[-1]) == (len(writers), len(previous))
            and (self.ops["name"] < len(self.names)).all()
            and (self.ops["site"] < len(self.sites)).all()
            and (self.outputs["precision"] < len(traces.PRECISIONS)).all()
            and ((writers > lowest) & (writers < len(previous))).all()
            and ((previous > lowest) & (previous < np.arange(len(previous)))).all()
        )

    def name(self, op: int) -> str:
        return self.names[int(self.ops["name"][op])]

    def site(self, op: int) -> Site:
        return self.sites[int(self.ops["site"][op])]

    def step(self, op: int) -> int:
        steps, starts = self._step_starts
        return steps[int(starts.searchsorted(op, "right")) - 1]

    def steps_of(self, ops: Indices) -> Indices:
        steps, starts = self._step_starts
        return np.array(steps, np.int64)[starts.searchsorted(ops, "right") - 1]

    @cached_property
    def _step_starts(self) -> tuple[list[int], Indices]:
        return list(self.steps), np.array([ops.start for ops in self.steps.values()], np.int64)

    def inputs_of(self, op: int) -> range:
        return range(self.first_input[op], self.first_input[op + 1])

    def outputs_of(self, op: int) -> range:
        return range(self.first_output[op], self.first_output[op + 1])

    def op_of(self, output: int) -> int:
        return int(self.first_output.searchsorted(output, "right")) - 1

    def ancestors(self, op: int) -> set[int]:
        """The outputs that this op's inputs were computed from."""
        waiting, found = [op], set[int]()
        while waiting:
            for at in self.inputs_of(waiting.pop()):
                writer = int(self.inputs["writer"][at])
                while writer >= 0 and writer not in found:
                    found.add(writer)
                    waiting.append(self.op_of(writer))
                    writer = int(self.outputs["previous"][writer])
        return found

    def has_name(self, name: str) -> Mask:
        return np.array([each == name for each in self.names], bool).take(self.ops["name"])

    def holds(self, digests: Rows) -> Mask:
        """Whether each is the digest of any tensor in this trace."""
        known = self._digests
        return np.asarray(known[known.searchsorted(digests).clip(max=len(known) - 1)] == digests)

    @cached_property
    def _digests(self) -> Rows:
        # 0 is the digest of a collective's output, which is not known when the op returns.
        digests = np.concatenate([self.outputs["digest"], self.inputs["digest"], np.zeros(1, "u8")])
        digests.sort()
        return digests


def spread(starts: Indices, counts: Rows) -> Indices:
    """The indices in consecutive runs. For starts [5, 9] and counts [2, 1], they are [5, 6, 9]."""
    before = counts.cumsum(dtype=np.int64) - counts
    return np.asarray(np.repeat(starts - before, counts) + np.arange(counts.sum(dtype=np.int64)))


def any_in_runs(flags: Mask, counts: Rows) -> Mask:
    """For each run of `counts` flags, whether one is set."""
    found = np.zeros(len(counts), bool)
    found[counts.cumsum(dtype=np.int64).searchsorted(np.flatnonzero(flags), "right")] = True
    return found
