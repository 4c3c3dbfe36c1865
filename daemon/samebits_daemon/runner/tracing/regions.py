"""Narrows what Inductor gets wrong in a graph to the fewest ops that still show it."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import fx

from samebits_daemon.messages.explain import Symptom
from samebits_daemon.model.flags.table import INDUCTOR_OPTIONS
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.rounding import Rounding
from samebits_daemon.runner.tracing.compiled_graphs import RunGraph
from samebits_daemon.runner.tracing.cuts import UNRELATED, relative_error
from samebits_daemon.torch_core.outputs import on_host

Item = TypeVar("Item")

_FEW = 8  # ops. In so small a region, each is left out in turn.
_RUNS = 50  # of a region that may vary
_FAULT = 1 / 4  # of the rounding limit. A graph's error may grow in the graphs after it.


def fewest(
    items: Sequence[Item], shows: Callable[[Sequence[Item]], bool], in_time: Callable[[], bool]
) -> Sequence[Item]:
    """All the items together show it. Cuts from both ends, and prefers the earlier items."""
    step = (len(items) + 1) // 2
    while step and in_time():
        smaller = (each for each in (items[:-step], items[step:]) if each and in_time())
        if found := next(filter(shows, smaller), None):
            items, step = found, min(step, (len(found) + 1) // 2)
        else:
            step //= 2
    for item in items[1:-1] if len(items) <= _FEW else ():
        if in_time() and shows(others := [each for each in items if each is not item]):
            items = others
    return items


class RegionSearch:
    """Each region is compiled alone, and run on the inputs that it had in an eager run."""

    def __init__(
        self, graph: RunGraph, flags: Flags, symptom: Symptom, rounding: Rounding, deadline: float
    ) -> None:
        self._graph, self._flags, self._symptom = graph, flags, symptom
        self._rounding, self._deadline = rounding, deadline
        self._allowed = 0.0
        self.error = 0.0  # of the last region that showed it

    def in_time(self) -> bool:
        return time.monotonic() < self._deadline

    def smallest(self) -> Sequence[fx.Node]:
        """No ops if the whole graph does not show it."""
        ops, (eps, limit) = list(self._graph.ops), (self._rounding.eps, self._rounding.limit)
        if self._symptom is Symptom.FAULT:
            self._allowed = _FAULT * limit * eps
        if not (ops and self.shows(ops)):
            return []
        if self._symptom is Symptom.FAULT:  # halfway between rounding and the fault
            self._allowed = max(self._allowed, math.sqrt(eps * self.error))
        return fewest(ops, self.shows, self.in_time)

    def shows(self, ops: Sequence[fx.Node], more: Flags | None = None) -> bool:
        error = self._error(ops, {**self._flags, **(more or {})})
        if error > self._allowed and not more:
            self.error = error
        return error > self._allowed

    def _error(self, ops: Sequence[fx.Node], flags: Flags) -> float:
        from torch import _inductor

        module, inputs = self._graph.region(set(ops))
        options = {o: bool(flags[name]) for name, o in INDUCTOR_OPTIONS.items() if name in flags}
        varies = self._symptom is Symptom.VARIES
        with torch.no_grad():
            expected = module(*inputs)
            compiled = _inductor.compile(module, list(inputs), options)
            expected = compiled(*inputs) if varies else expected
            for _ in range(_RUNS if varies else 1):
                errors = [
                    relative_error(on_host(a), on_host(b)) if a.shape == b.shape else UNRELATED
                    for a, b in zip(compiled(*inputs), expected, strict=True)
                ]
                if any(errors):
                    return max(errors)
        return 0.0
