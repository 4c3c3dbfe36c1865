"""Works out which devices agree with which, under one config.

Each check gives a pattern: for every device, the number of the group that shares its result. A
fleet shows few distinct patterns, however many cases it runs. So the devices are split by one
pattern after another, and never compared pair by pair.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, repeat

from samebits.records import Agreement, Device

Pattern = tuple[int | None, ...]  # by device index; None where the device has no usable result


class Agreements:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._ids, self._groups = [d.id for d in devices], [d.peer_group for d in devices]
        self._patterns: Counter[tuple[bool, Pattern]] = Counter()  # the bool: the case is random

    def add(self, results: Mapping[str, Hashable], *, random: bool) -> None:
        """Add one check's results, by device. Pass only results that can be compared."""
        if len(results) < 2:
            return
        # A random case is compared among peers only, so each peer group is numbered separately.
        groups = self._groups if random else repeat("")
        keys = list(zip(groups, map(results.get, self._ids), strict=False))
        numbers: dict[tuple[str, Hashable], int] = {}
        taken: Counter[str] = Counter()
        for (group, result), _ in Counter(keys).most_common():
            if result is not None:
                numbers[group, result] = taken[group]
                taken[group] += 1
        self._patterns[random, tuple(map(numbers.get, keys))] += 1

    def summary(self) -> tuple[Agreement, ...]:
        """Return the sets of agreeing devices, largest first, without devices never compared."""
        patterns = sorted(self._patterns, key=lambda each: (each[0], each[1].count(None)))
        compared = [
            index
            for index in range(len(self._devices))
            if any(pattern[index] is not None for _, pattern in patterns)
        ]
        classes = [compared] if compared else []
        for _, pattern in patterns:
            classes = [part for members in classes for part in _split(members, pattern)]
        # Split any set whose members were never all compared. Only missing results kept it
        # together, or random cases, which compare only peers.
        keys: Sequence[Callable[[int], Hashable]] = (
            lambda index: tuple(pattern[index] for _, pattern in patterns),
            lambda index: self._devices[index].peer_group,
        )
        for key in keys:
            parts = ([each] if self._compared(each) else _parts(each, key) for each in classes)
            classes = list(chain.from_iterable(parts))
        return tuple(
            Agreement(
                devices=tuple(self._devices[index].id for index in members),
                compared=self._compared(members),
            )
            for members in sorted(classes, key=len, reverse=True)
        )

    def _compared(self, members: Sequence[int]) -> int:
        peers = len({self._devices[index].peer_group for index in members}) == 1
        return sum(
            count
            for (random, pattern), count in self._patterns.items()
            if (peers or not random) and all(pattern[index] is not None for index in members)
        )


def _split(members: list[int], pattern: Pattern) -> list[list[int]]:
    """Split by result. If results differ, the devices without one form a part of their own."""
    if len({pattern[index] for index in members} - {None}) < 2:
        return [members]
    return _parts(members, lambda index: pattern[index])


def _parts(members: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    parts = defaultdict(list)
    for index in members:
        parts[key(index)].append(index)
    return list(parts.values())
