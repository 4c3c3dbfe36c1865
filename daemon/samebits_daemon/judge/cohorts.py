"""Groups a fleet's devices so that what many of them gave is looked at only once.

In one check of one case, a cohort is a set of peers that had the same outcome under each config. A
device that differs in any way is in another cohort.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from samebits.records import Device
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.outcomes import UNOBSERVED, CheckObservations, Lane
from samebits_daemon.model.suspects import peer_key


class Cohorts(NamedTuple):
    observations: list[Observed]  # of each cohort's first device
    firsts: Sequence[str]  # for each device of the sweep, the first device of its cohort
    sizes: Mapping[str, int]  # by first device


class CohortFinder:
    def __init__(self, devices: Iterable[Device]) -> None:
        kinds = {each.id: f"{each.vendor} {peer_key(each)}" for each in devices}
        self._ids, self._kinds = list(kinds), list(kinds.values())
        self._places = {device: place for place, device in enumerate(kinds)}
        self._has_peers = len(set(self._kinds)) < len(kinds)
        self._lanes: Sequence[Lane] = ()
        # For each config, the index of each device's lane. It is past the end if there is none.
        self._by_config: list[list[int]] = []

    def of(self, check: CheckObservations) -> Cohorts | None:
        """Return None if no device has a peer, since there is then nothing to save."""
        if not self._has_peers:
            return None
        if check.lanes is not self._lanes:
            self._index(check.lanes)
        number = [*check.numbers, UNOBSERVED].__getitem__
        keys = zip(self._kinds, *(map(number, lanes) for lanes in self._by_config), strict=True)
        seen: dict[tuple[object, ...], str] = {}
        firsts = list(map(seen.setdefault, keys, self._ids))
        own = (lanes[self._places[first]] for first in seen.values() for lanes in self._by_config)
        observations = check.of(sorted(lane for lane in own if lane < len(check.lanes)))
        return Cohorts(observations, firsts, Counter(firsts))

    def _index(self, lanes: Sequence[Lane]) -> None:
        places = {lane: place for place, lane in enumerate(lanes)}
        self._lanes = lanes
        self._by_config = [
            [places.get((device, config), len(lanes)) for device in self._ids]
            for config in {config for _, config in lanes}
        ]
