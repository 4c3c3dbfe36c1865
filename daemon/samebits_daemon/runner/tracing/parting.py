"""Walks back from two results that differ, to the op at which the two runs part.

The walk stops at outputs that agree, so a difference that is masked out later is never blamed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from samebits_daemon.model.names import listed
from samebits_daemon.model.rounding import Rounding
from samebits_daemon.model.traces import RESULTS, Site
from samebits_daemon.runner.tracing.counterparts import Counterparts, Match
from samebits_daemon.runner.tracing.cuts import UNRELATED, relative_error
from samebits_daemon.runner.tracing.value_recorder import Graph, Node
from samebits_daemon.torch_core.outputs import on_host

_CLOSE, _MOST_CLOSE = 4, 0.1  # different ops match within so many times the results' error
_RELATED = 30  # times the results' error
_AGREES = 1 / 16  # of the rounding limit, or of the results' error
_LAST = 2**62  # the position of the results


@dataclass(frozen=True)
class Parting:
    node: Node
    match: Match  # the first outputs that differ
    error_before: float  # of their inputs
    in_whole: bool = False  # the side that `node` is on
    instead: tuple[str, ...] | None = None  # what the other side ran, if it ran other ops
    uncompared: tuple[str, ...] = ()  # the ops before it whose outputs fit no cut

    @property
    def is_one_op(self) -> bool:
        return self.instead is None and not self.uncompared

    def note(self, names: tuple[str, str]) -> str:
        if self.instead is None and self.uncompared:
            return (
                f"The output of {self.node.name} is the first to differ. The cause may be in the "
                f"ops before it, whose outputs cannot be compared: {listed(self.uncompared, 8)}."
            )
        if self.instead is not None:
            ours, theirs = names[self.in_whole], names[not self.in_whole]
            instead = listed(self.instead, 4) or "nothing"
            return (
                f"The ops differ there: where {ours} ran {self.node.name}, {theirs} ran {instead}."
            )
        inputs = f"differ by {self.error_before:.2g}" if self.error_before else "agree"
        return (
            f"Between {names[0]} and {names[1]}, the values that {self.node.name} is given "
            f"{inputs}, and its output has a relative error of {self.match.error:.2g}."
        )


class _Before(NamedTuple):
    """What lies before a match, up to the nearest other matches."""

    matches: list[Match]
    only_part: list[Node]  # the ops that the other side did not run
    only_whole: list[Node]
    uncompared: list[Node]  # both ran these


class Walk:
    def __init__(self, counterparts: Counterparts, output: str = "", blames_whole: bool = False):
        """It starts from `output`, or from all the results if they have no such name."""
        self._counterparts, self._blames_whole = counterparts, blames_whole
        self._before = cache(self._look_before)
        graphs = ours, theirs = counterparts.part, counterparts.whole
        names = [name for name in ours.results if name in theirs.results]
        errors = {name: _error(graphs, name) for name in ([output] if output in names else names)}
        names = [name for name, error in errors.items() if error] or list(errors)
        part, whole = (_results(graph, names) for graph in graphs)
        self.results = Match(part, whole, max(errors.values(), default=0.0))
        counterparts.close = min(_CLOSE * self.results.error, _MOST_CLOSE)
        counterparts.related = _RELATED * self.results.error

    def first(self) -> Parting | None:
        """The earliest op that gave other bits for equal inputs."""
        reached = list(self._reached(only_differing=True))
        starts = [m for m in reached if not any(each.error for each in self._before(m).matches)]
        return self._blamed(min(starts or reached, key=lambda match: match.part.position))

    def steepest(self, rounding: Rounding) -> Parting | None:
        """For a fault. An earlier op may differ by rounding, so this is where the error jumps."""
        path = [self.results]
        agrees = _AGREES * min(rounding.limit * rounding.eps, self.results.error)
        while earlier := [each for each in self._before(path[-1]).matches if each not in path]:
            worst = max(earlier, key=lambda match: match.error)
            if worst.error <= agrees:
                break
            path.append(worst)
        return self._blamed(
            max(path, key=lambda m: m.error / (self._error_before(m) + rounding.eps))
        )

    def worst(self, rounding: Rounding) -> Parting | None:
        """For synchronised runs of accurate ops: the worst place where the code differs."""
        places = [
            match
            for match in self._reached(only_differing=False)
            if match.error > rounding.eps
            and (any(self._before(match)[1:3]) or match.part.arguments != match.whole.arguments)
        ]
        return self._blamed(max(places, key=lambda match: match.error)) if places else None

    def _reached(self, *, only_differing: bool) -> Iterator[Match]:
        waiting, seen = [self.results], {self.results}
        while waiting:
            yield (match := waiting.pop())
            for each in self._before(match).matches:
                if each not in seen and (each.error or not only_differing):
                    seen.add(each)
                    waiting.append(each)

    def _error_before(self, match: Match) -> float:
        return max((each.error for each in self._before(match).matches), default=0.0)

    def _look_before(self, match: Match) -> _Before:
        call, counterparts = match.part.call, self._counterparts
        matches: dict[Match, None] = {}
        alone: tuple[list[Node], list[Node]] = ([], [])
        uncompared: list[Node] = []
        for start, own in zip((match.part, match.whole), alone, strict=True):
            waiting, seen = list(start.inputs), set(start.inputs)
            while waiting:
                found = counterparts.match(node := waiting.pop(), call)
                # An op that changes a value a little is close to the other side's value before it.
                if found and found.part is not match.part and found.whole is not match.whole:
                    matches[found] = None
                    continue
                if not found:
                    (uncompared if counterparts.has_twin(node, call) else own).append(node)
                waiting += (each for each in node.inputs if each not in seen)
                seen.update(node.inputs)
        return _Before(list(matches), *alone, uncompared)

    def _blamed(self, match: Match) -> Parting | None:
        _, ours, theirs, skipped = self._before(match)
        uncompared = tuple(dict.fromkeys(node.name for node in sorted(skipped, key=_order)))
        before = self._error_before(match)
        if not self._counterparts.are_twins(match):
            ours, theirs = (
                own + [node] * (node.name != RESULTS and not self._is_shared(node, match))
                for own, node in ((ours, match.part), (theirs, match.whole))
            )
        if not (ours or theirs):
            found = Parting(match.part, match, before, uncompared=uncompared)
            return None if match is self.results else found
        if (ours, theirs) == ([match.part], [match.whole]) and ours[0].name == theirs[0].name:
            node = match.whole if self._blames_whole else match.part
            return Parting(node, match, before, self._blames_whole)
        in_whole = bool(theirs) and (self._blames_whole or not ours)
        own, other = (sorted(each, key=_order) for each in (ours, theirs)[:: 1 - 2 * in_whole])
        return Parting(own[0], match, before, in_whole, tuple(dict.fromkeys(n.name for n in other)))

    def _is_shared(self, node: Node, match: Match) -> bool:
        """Whether both sides have this very output, so that the other side's op came after it."""
        own = self._counterparts.match(node, match.part.call)
        return own is not None and own != match and own.error < match.error / _CLOSE


def _order(node: Node) -> int:
    return node.position


def _error(graphs: Sequence[Graph], name: str) -> float:
    one, other = (on_host(graph.results[name]) for graph in graphs)
    return relative_error(one, other) if one.shape == other.shape else UNRELATED


def _results(graph: Graph, names: Sequence[str]) -> Node:
    inputs = graph.writers(graph.results[name] for name in names)
    return Node(RESULTS, Site(), _LAST, 0, graph.call, 0, 0, inputs)
