"""Reads traces: finds the op at which a difference, or an error, in the result begins.

It follows the data back from the result. So it ignores an output that differs but is never used,
such as a kernel's scratch space.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum, auto

from samebits_daemon.model.traces import Step, Trace, Value


class Entry(Enum):
    """How a difference got in."""

    OP = auto()  # the step gave other outputs for equal inputs
    GENERATOR = auto()  # it drew from a generator in another state
    OUTSIDE = auto()  # its input differed, though no earlier op's output did


@dataclass(frozen=True)
class Origin:
    entry: Entry
    step: Step
    side: int = 0  # whose step it is
    # What the other side ran in its place, if not the same op. It may have run nothing.
    instead: tuple[str, ...] | None = None


def first_difference(one: Trace, other: Trace) -> Origin | None:
    """The first op at which two traces differ. None if no op differs."""
    blocks = list(_blocks(one, other))
    pairs = {
        i: j for same, ours, theirs in blocks if same for i, j in zip(ours, theirs, strict=True)
    }
    walks = (_Walk(one, other, pairs), _Walk(other, one, {j: i for i, j in pairs.items()}))
    found = []
    for side, walk in enumerate(walks):
        if (first := walk.first()) is None:
            continue
        index, entry = first
        place = next(place for place, (_, *ranges) in enumerate(blocks) if index in ranges[side])
        same, *ranges = blocks[place]
        theirs = (other, one)[side].steps
        instead = None if same else tuple(theirs[at].name for at in ranges[1 - side])
        # Where one side ran a fused op and the other its parts, the fused op says more.
        rank = (entry is Entry.OUTSIDE, place, len(ranges[side]), index - ranges[side].start)
        found.append((rank, Origin(entry, (one, other)[side].steps[index], side, instead)))
    return min(found, key=lambda each: each[0])[1] if found else None


def first_error(trace: Trace) -> tuple[Step, float] | None:
    """The first step whose error is beyond rounding and that the result depends on."""
    reached = _reached(trace, trace.results, lambda *_: True, lambda at: trace.steps[at].inputs)
    for index, slot in sorted(reached):
        if error := trace.steps[index].outputs[slot].error:
            return trace.steps[index], error
    return None


def _blocks(one: Trace, other: Trace) -> Iterator[tuple[bool, range, range]]:
    """Stretches of steps, and whether the two sides ran the same ops in them."""
    ours, theirs = (
        [(step.name, step.site, *(out.shape for out in step.outputs)) for step in trace.steps]
        for trace in (one, other)
    )
    pairs = enumerate(zip(ours, theirs, strict=False))
    start = next((at for at, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
    yield True, range(start), range(start)  # usually all of it, and matching is quadratic
    matcher = SequenceMatcher(None, ours[start:], theirs[start:], autojunk=False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        yield tag == "equal", range(start + i, start + i_end), range(start + j, start + j_end)


def _writers(trace: Trace, value: Value) -> Iterator[tuple[int, int]]:
    """The steps and slots that may have written a part of it, the last first."""
    index, slot = value.step, value.slot
    while index >= 0:
        yield index, slot
        written = trace.steps[index].outputs[slot]
        if written.digest == value.digest:  # it wrote the whole
            return
        index, slot = written.step, written.slot


def _reached(
    trace: Trace,
    values: Iterable[Value],
    follows: Callable[[int, int], bool],
    inputs_of: Callable[[int], Iterable[Value]],
) -> set[tuple[int, int]]:
    """The outputs that these values come from. `follows` and `inputs_of` limit the search."""
    waiting, reached = list(values), set()
    seen = set(waiting)
    while waiting:
        for index, slot in _writers(trace, waiting.pop()):
            if (index, slot) not in reached and follows(index, slot):
                reached.add((index, slot))
                waiting += [value for value in inputs_of(index) if value not in seen]
                seen.update(inputs_of(index))
    return reached


class _Walk:
    """Compares one trace with another.

    A step's twin is the same op in the other trace. The outputs of a step without a twin are looked
    for anywhere in the other trace.
    """

    def __init__(self, trace: Trace, other: Trace, twins: dict[int, int]) -> None:
        self._trace, self._other, self._twins = trace, other, twins
        self._theirs = {value.digest for value in other.results}
        self._theirs |= {value.digest for step in other.steps for value in step.inputs}
        self._theirs |= {written.digest for step in other.steps for written in step.outputs}

    def first(self) -> tuple[int, Entry] | None:
        trace = self._trace
        results = self._unlike(trace.results, self._other.results)
        reached = _reached(trace, results, self._differs, self._differing_inputs)
        entries = self._entries(sorted({index for index, _ in reached}))
        if not entries or entries[0][1] is Entry.OUTSIDE:
            # Data cannot be followed where it passes through Python, as with `item`.
            before = entries[0][0] if entries else len(trace.steps)
            earlier = (
                index
                for index, step in enumerate(trace.steps[:before])
                if any(self._differs(index, slot) for slot in range(len(step.outputs)))
            )
            entries = self._entries(earlier) + entries
        return entries[0] if entries else None

    def _entries(self, indices: Iterable[int]) -> list[tuple[int, Entry]]:
        return [(index, entry) for index in indices if (entry := self._entry(index))]

    def _entry(self, index: int) -> Entry | None:
        """Why this step's output differs. None if an earlier step's output explains it."""
        step, twin, inputs = self._trace.steps[index], self._twin(index), self._differing_inputs
        for value in inputs(index):
            if any(self._differs(*writer) for writer in _writers(self._trace, value)):
                return None
        if twin is None:
            return Entry.OP
        if inputs(index) or step.scalars != twin.scalars:
            return Entry.OUTSIDE
        return Entry.OP if step.generator == twin.generator else Entry.GENERATOR

    def _twin(self, index: int) -> Step | None:
        return self._other.steps[self._twins[index]] if index in self._twins else None

    def _differs(self, index: int, slot: int) -> bool:
        digest = self._trace.steps[index].outputs[slot].digest
        twin = self._twin(index)
        return digest != twin.outputs[slot].digest if twin else digest not in self._theirs

    def _differing_inputs(self, index: int) -> list[Value]:
        twin = self._twin(index)
        return self._unlike(self._trace.steps[index].inputs, twin.inputs if twin else ())

    def _unlike(self, ours: tuple[Value, ...], theirs: tuple[Value, ...]) -> list[Value]:
        if len(ours) == len(theirs):
            return [a for a, b in zip(ours, theirs, strict=True) if a.digest != b.digest]
        return [value for value in ours if value.digest not in self._theirs]
