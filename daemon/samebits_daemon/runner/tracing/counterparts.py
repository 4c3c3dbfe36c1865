"""Matches the outputs of two runs, which may differ in their shapes and in their ops."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from samebits_daemon.runner.checks.pairs import Place
from samebits_daemon.runner.tracing.cuts import closest
from samebits_daemon.runner.tracing.value_recorder import Graph, Node, copy_of
from samebits_daemon.torch_core.outputs import on_host


@dataclass(frozen=True)
class Match:
    part: Node
    whole: Node
    error: float


class Counterparts:
    """An output's counterpart is the same op's at the same site, or else one with close values.

    `whole` is recorded second, and keeps only what `part` computes too. If `synchronised`, each of
    its outputs is then overwritten with its counterpart, so that no error is passed on.
    """

    def __init__(
        self, part: Graph, places: Sequence[Place] = (), *, synchronised: bool = False
    ) -> None:
        self.part, self.whole = part, Graph(self._keep, data_only=bool(places))
        self._places, self._synchronised = places or [Place()], synchronised
        self.close = 0.0  # the largest error with which different ops are matched
        self.related = math.inf  # the same for one op, if its rows may be in another order
        self._has_places = bool(places)
        self._by_key = {(node.call, node.key): node for node in part.nodes}
        self._matches: dict[tuple[Node, int], Match | None] = {}
        self._cut: set[Node] = set()  # those of `whole` that hold only the part's rows

    def place(self, call: int) -> Place:
        return self._places[min(call, len(self._places) - 1)]

    def _keep(self, node: Node, tensor: Tensor) -> Tensor:
        ours = None if self._places[1:] else self._by_key.get((0, node.key))
        if ours is None or not (found := closest(ours.value, on_host(tensor), self.place(0))):
            return copy_of(node, tensor)
        self._matches[ours, 0] = self._matches[node, 0] = Match(ours, node, found[0])
        self._cut.add(node)
        if self._synchronised and tensor.layout is torch.strided and found[0]:
            tensor.copy_(ours.value.reshape(tensor.shape))
        return found[1].clone() if found[0] and not self._synchronised else ours.value

    @cached_property
    def _in_whole(self) -> set[Node]:
        return set(self.whole.nodes)

    @cached_property
    def _twins(self) -> dict[tuple[Node, int], Node]:
        """For a node and a call of the part, the other side's node from the same code.

        A copy of a model has other names for its modules, so the line alone may do.
        """
        pairs, calls = [], {node.call for node in self.part.nodes}
        for theirs in self.whole.nodes:
            pairs += [(n, theirs) for c in calls if (n := self._by_key.get((c, theirs.key)))]
        paired = {node for both in pairs for node in both}
        ours_left, theirs_left = (
            _by_line(node for node in graph.nodes if node not in paired)
            for graph in (self.part, self.whole)
        )
        for line, nodes in ours_left.items():
            if len(nodes) == len(theirs_left.get(line, ())):
                pairs += zip(nodes, theirs_left[line], strict=True)
        return {(a, a.call): b for a, b in pairs} | {(b, a.call): a for a, b in pairs}

    def has_twin(self, node: Node, call: int) -> bool:
        return (node, call if node in self._in_whole else node.call) in self._twins

    def are_twins(self, match: Match) -> bool:
        return self._twins.get((match.part, match.part.call)) is match.whole

    def match(self, node: Node, call: int) -> Match | None:
        """`call` says which of the part's calls a node of the whole is compared with."""
        key = node, call if node in self._in_whole else node.call
        if key not in self._matches:
            twin = self._twins.get(key)
            self._matches[key] = self._compared(node, twin) if twin else self._search(*key)
        found = self._matches[key]
        shuffled = self._has_places and node.is_routed and found and found.error > self.related
        return None if shuffled else found

    def _compared(self, node: Node, other: Node) -> Match | None:
        ours, theirs = (other, node) if node in self._in_whole else (node, other)
        place = Place() if theirs in self._cut else self.place(ours.call)
        found = closest(ours.value, theirs.value, place)
        return Match(ours, theirs, found[0]) if found else None

    def _search(self, node: Node, call: int) -> Match | None:
        if self._synchronised:
            return None
        others = self.whole.nodes
        if node in self._in_whole:
            others = [each for each in self.part.nodes if each.call == call]
        best = None
        for other in sorted(others, key=lambda each: each.site.module != node.site.module):
            widened = torch.float64 in (node.value.dtype, other.value.dtype)
            comparable = widened or node.value.dtype is other.value.dtype
            found = self._compared(node, other) if comparable else None
            if found and not found.error:
                return found
            if found and found.error <= (best.error if best else self.close):
                best = best if best and best.error == found.error else found
        return best


def _by_line(nodes: Iterable[Node]) -> dict[object, list[Node]]:
    found: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.site.source:
            found[node.site.backward, node.site.source, node.name, node.slot].append(node)
    return found
