"""Searches for smaller inputs. The caller decides whether a smaller input is good enough."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

from samebits_daemon.messages.repro import Window

Shapes = Mapping[str, tuple[int, ...]]
Axis = tuple[str, int]  # a tensor and one of its dimensions
Axes = tuple[Axis, ...]

_SMALL = 16  # elements: nothing is gained below this
# A size of 1 broadcasts, and makes a norm or a variance degenerate. That would be another fault.
_SHORTEST = 2
# Each step is a divisor, and whether to keep the end and not the start. Large divisors come first,
# since a small candidate is quick to try.
_STEPS = ((64, False), (8, False), (2, False), (2, True))
_FEW = 4


def elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def shrink(
    shapes: Shapes, holds: Callable[[tuple[Window, ...]], bool], expired: Callable[[], bool]
) -> dict[str, tuple[int, ...]]:
    """Returns the smallest shapes found.

    `holds` cuts the inputs that it last accepted down to these windows, and returns whether it
    accepts the result.
    """
    now = dict(shapes)
    refused: set[object] = set()  # not tried again, even if other dimensions have shrunk since

    def shortened(axes: Axes) -> bool:
        for divisor, from_the_end in _STEPS:
            windows = _windows(now, axes, divisor, from_the_end)
            attempt = (windows, tuple(now[name][dim] for name, dim in axes))
            if not windows or attempt in refused or elements(now) <= _SMALL or expired():
                continue
            if not holds(windows):
                refused.add(attempt)
                continue
            for each in windows:
                shape = now[each.tensor]
                now[each.tensor] = (*shape[: each.dim], each.length, *shape[each.dim + 1 :])
            return True
        return False

    while True:
        before = dict(now)
        for axes in _together(before):
            while shortened(axes):
                pass
        if now == before:
            return now


def _windows(shapes: Shapes, axes: Axes, divisor: int, from_the_end: bool) -> tuple[Window, ...]:
    windows = []
    for name, dim in axes:
        size = shapes[name][dim]
        if (length := math.ceil(size / divisor)) < _SHORTEST:
            return ()
        windows.append(Window(name, dim, size - length if from_the_end else 0, length))
    return tuple(windows)


def _together(shapes: Shapes) -> Iterator[Axes]:
    """The dimensions that may have to shrink as one, the likeliest first."""
    by_size: dict[int, list[Axis]] = {}
    for name, shape in shapes.items():
        for dim, size in enumerate(shape):
            if size > _SHORTEST:
                by_size.setdefault(size, []).append((name, dim))
    groups = [tuple(by_size[size]) for size in sorted(by_size, reverse=True)]
    yield from groups
    # Equal sizes may be chance, as with a batch of 64 and a weight of 64 by 64.
    for group in groups:
        arguments = tuple(axis for axis in group if axis[0].startswith("input "))
        few = group if len(group) <= _FEW else arguments[:_FEW]
        yield from (some for count in range(len(few), 0, -1) for some in combinations(few, count))
    # Unequal sizes may be tied, as channels are to the channels of one group.
    yield from (one + other for one, other in combinations(groups[: _FEW + 1], 2))
    yield tuple(axis for group in groups for axis in group)
