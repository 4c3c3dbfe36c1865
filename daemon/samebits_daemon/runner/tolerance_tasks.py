"""Runs a case many times over, and sums up how far its results lie apart."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from samebits_daemon.messages.tolerances import Answer, Bracket, Bracketed, Reentered, Task
from samebits_daemon.model.evidence import Difference, Distance
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.checks.gradcheck import reusable_graph
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.tensors.bounds import Bounds, Result, widest
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import pack_result, unpack_result
from samebits_daemon.torch_core.autograd import as_gradients
from samebits_daemon.torch_core.checks.backward import as_torch_sends, backward_again
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.packing import to_result

_STEADY_SECONDS = 1.0  # the most time to spend on a case whose runs all agree


def answer(task: Task, prepared: PreparedCase, keep: SaveTensors) -> Answer:
    if isinstance(task, Bracket):
        return _bracket(task, prepared, keep)
    return _reenter(task, prepared)


def _repeat(task: Task, run_differs: Callable[[], bool]) -> tuple[int, bool]:
    """How many runs were made, and whether any differed."""
    began = time.monotonic()
    differed, warm, runs = run_differs(), time.monotonic(), 1  # the first may compile
    while runs < task.runs and time.monotonic() - began < task.seconds:
        differed |= run_differs()
        runs += 1
        enough = runs >= task.steady_runs or time.monotonic() - warm > _STEADY_SECONDS
        if enough and not differed and task.steady_runs:
            break
    return runs, differed


class _Results:
    """The bounds of what one function returns."""

    def __init__(self, function: Callable[[], Tensors]) -> None:
        self._function, self._first, self._differed = function, b"", False
        self._bounds = Bounds.of({})

    def run_differs(self) -> bool:
        blob = b"".join(to_result(self._function()))
        if not self._first:
            self._first, self._bounds = blob, Bounds.of(unpack_result(blob))
        elif blob != self._first:
            self._bounds, self._differed = self._bounds.including(unpack_result(blob)), True
        return blob != self._first

    def kept(self, keep: SaveTensors) -> tuple[str, ...]:
        if not self._differed:
            return (keep([self._first]),)
        return keep(pack_result(self._bounds.low)), keep(pack_result(self._bounds.high))


def _bracket(task: Bracket, prepared: PreparedCase, keep: SaveTensors) -> Bracketed:
    sides = [_Results(partial(prepared.evaluate, task.check))]
    if task.variant:
        pair = pair_named(prepared, task.check, task.variant)
        sides = [_Results(pair.form), _Results(pair.plain)]
    runs, _ = _repeat(task, lambda: sum(side.run_differs() for side in sides) > 0)
    return Bracketed(runs, *(side.kept(keep) for side in sides))


def _reenter(task: Task, prepared: PreparedCase) -> Reentered:
    found: Distance = ()
    needed = 0.0
    generator = torch.Generator()
    with reusable_graph(prepared, task.check) as (outputs, leaves):
        frozen = prepared.upstream_for(outputs)
        as_swept = as_torch_sends(frozen)

        def backward(upstream: Tensors) -> Result:
            made = as_gradients(backward_again(outputs, leaves, upstream))
            return unpack_result(b"".join(to_result(made)))

        def compare(upstream: Tensors) -> float:
            nonlocal found
            apart = distance(backward(upstream), backward(upstream))
            found = widest(found, apart)
            return max(map(_modulus, apart))

        def run_differs() -> bool:
            nonlocal needed
            needed = max(needed, compare(as_swept))
            # One upstream gradient shows that there is a race. The rest are for sizing it.
            if needed or not task.steady_runs:
                needed = max([needed, *map(compare, _upstreams(frozen, generator))])
                compare(frozen)  # the judge knows how far rounding moves only these gradients
            return any(each.max_abs for each in found)

        runs, _ = _repeat(task, run_differs)
    return Reentered(runs, needed, found)


def _modulus(difference: Difference) -> float:
    """An upper bound. We measure a complex difference by its larger part, and torch by both."""
    return difference.max_abs * (math.sqrt(2) if difference.dtype.startswith("complex") else 1)


def _upstreams(frozen: Tensors, generator: torch.Generator) -> Iterator[Tensors]:
    """One of each kind that torch's gradcheck sends, drawn anew."""
    outputs = [(name, like) for name, like in frozen.items() if like.numel()]

    def drawn(count: int) -> int:
        return int(torch.randint(count, (), generator=generator, device="cpu"))

    def shaped(flat: Tensor, like: Tensor) -> Tensor:
        # torch checks the real and the imaginary part of an output one after the other.
        return flat.view(like.shape).to(like) * (1j if like.is_complex() and drawn(2) else 1)

    for name, like in outputs:  # torch's fast mode: a positive vector of length 1
        vector = torch.rand(like.numel(), generator=generator, dtype=torch.float64, device="cpu")
        yield {name: shaped(vector / vector.norm(), like)}
    if outputs:  # one of the Jacobian's rows, all of which its slow mode takes
        name, like = outputs[drawn(len(outputs))]
        row = torch.zeros(like.numel(), device="cpu")
        row[drawn(like.numel())] = 1
        yield {name: shaped(row, like)}
