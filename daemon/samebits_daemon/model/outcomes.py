"""Observations in bulk. In a fleet nearly all of them share their outcome with many others."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from samebits.records import Check, Status
from samebits_daemon.model.evidence import Observed, Runs

Lane = tuple[str, str]  # a device and a config
UNOBSERVED = 0  # instead of an outcome's number


class Outcome(Struct, frozen=True, gc=False, cache_hash=True):
    """An observation without its device, config and time."""

    case: str
    check: Check
    status: Status
    reason: str = ""
    runs: Runs = Runs()
    error_units: float | None = None

    def on(self, lane: Lane, seconds: float) -> Observed:
        return Observed(
            case=self.case,
            check=self.check,
            config=lane[1],
            device=lane[0],
            status=self.status,
            reason=self.reason,
            seconds=seconds,
            runs=self.runs,
            error_units=self.error_units,
        )


class Block(NamedTuple):
    """Some observations of one lane."""

    lane: Lane
    outcomes: Sequence[Outcome]
    seconds: Sequence[float]


def in_blocks(observed: Iterable[Observed]) -> list[Block]:
    """Return a block for each lane. Of two observations of one check, the later is kept."""
    by_lane: dict[Lane, dict[tuple[str, Check], Observed]] = {}
    for each in observed:
        by_lane.setdefault((each.device, each.config), {})[each.case, each.check] = each
    return [
        Block(
            lane,
            [
                Outcome(o.case, o.check, o.status, o.reason, o.runs, o.error_units)
                for o in own.values()
            ],
            [each.seconds for each in own.values()],
        )
        for lane, own in by_lane.items()
    ]


@dataclass(frozen=True)
class CheckObservations(Collection[Observed]):
    """All lanes' observations of one check of one case. They are made only when iterated over."""

    lanes: Sequence[Lane]  # the same object for all checks of a sweep
    numbers: Sequence[int]  # of each lane's outcome
    seconds: Sequence[float]
    outcomes: Mapping[int, Outcome]

    def __iter__(self) -> Iterator[Observed]:
        return iter(self.of(range(len(self.lanes))))

    def __len__(self) -> int:
        return len(self.numbers) - self.numbers.count(UNOBSERVED)

    def __contains__(self, observed: object) -> bool:
        return observed in list(self)

    def of(self, places: Iterable[int]) -> list[Observed]:
        """Return the observations of the lanes that have these indices."""
        lanes, numbers, seconds, find = self.lanes, self.numbers, self.seconds, self.outcomes.get
        return [one.on(lanes[at], seconds[at]) for at in places if (one := find(numbers[at]))]


def by_lane(checks: Sequence[CheckObservations]) -> list[Observed]:
    """Return the observations of several checks, those of each lane together."""
    return [
        outcome.on(lane, check.seconds[place])
        for place, lane in enumerate(checks[0].lanes if checks else ())
        for check in checks
        if (outcome := check.outcomes.get(check.numbers[place]))
    ]
