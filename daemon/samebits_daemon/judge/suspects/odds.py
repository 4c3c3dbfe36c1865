"""The chance that a race makes a healthy device look faulty, at the race's worst possible rate."""

import math
from functools import cache

FALSE_POSITIVE_RATE = 1e-3  # the highest chance allowed, for one racy case in one sweep

# Each pair of reruns is a step of a sequential test. It multiplies the odds against a race by
# _STRAYED if only the candidate differs, and by _QUIET if neither does. If the peer differs, the
# test ends. For a race of any rate q, q(1-q)*_STRAYED + (1-q)^2*_QUIET <= 1. So by Ville's
# inequality the product reaches 1/x with a chance of at most x, however often we look at it.
_DIFFERED = 3.5
_QUIET = _DIFFERED - _DIFFERED**2 / 4


def chance_by_race(differed: int, among: int, clean: int) -> float:
    """The chance that `differed` of a device's `among` trials differ, and `clean` others do not."""
    rate = differed / (differed + clean)
    ways = math.lgamma(among + 1) - math.lgamma(differed + 1) - math.lgamma(among - differed + 1)
    quiet = clean * math.log1p(-rate) if clean else 0.0
    return math.exp(min(ways + differed * math.log(rate) + quiet, 0.0))


def against_a_race(differed: int, quiet: int) -> float:
    """The odds against a race, after pairs of reruns in which the peer never differed."""
    return _DIFFERED**differed * _QUIET**quiet


@cache
def clean_runs_needed(differed: int, among: int, devices: int) -> int:
    """How many agreeing runs rule out a race that could have hit any of the devices."""
    low, high = 0, 1 << 40
    while low < high:
        middle = (low + high) // 2
        if devices * chance_by_race(differed, among, middle) <= FALSE_POSITIVE_RATE:
            high = middle
        else:
            low = middle + 1
    return low
