"""How likely a race is to frame a healthy device. Its rate is unknown, so take the worst."""

import math
from functools import cache

FALSE_ACCUSATION = 1e-3  # the most that is allowed, for one racy case in one sweep

# A pair of reruns is a bet on the accused. It multiplies the odds against a race by _STRAYED if
# the accused alone strays, and by _QUIET if neither does; a peer that strays ends the matter. For
# a race of any rate q, q(1-q) * _STRAYED + (1-q)^2 * _QUIET <= 1. So by Ville's inequality the
# product reaches 1/x with a chance of at most x, however often we look at it.
_STRAYED = 3.5
_QUIET = _STRAYED - _STRAYED**2 / 4


def chance_by_race(strayed: int, among: int, clean: int) -> float:
    """The chance that so many of one device's trials stray, while `clean` other trials do not."""
    rate = strayed / (strayed + clean)
    ways = math.lgamma(among + 1) - math.lgamma(strayed + 1) - math.lgamma(among - strayed + 1)
    quiet = clean * math.log1p(-rate) if clean else 0.0
    return math.exp(min(ways + strayed * math.log(rate) + quiet, 0.0))


def against_a_race(strayed: int, quiet: int) -> float:
    """The odds, after so many pairs of reruns in which the peer never strayed."""
    return _STRAYED**strayed * _QUIET**quiet


@cache
def clean_runs_needed(strayed: int, among: int, devices: int) -> int:
    """To rule out a race that could have struck any of the devices."""
    low, high = 0, 1 << 40
    while low < high:
        middle = (low + high) // 2
        if devices * chance_by_race(strayed, among, middle) <= FALSE_ACCUSATION:
            high = middle
        else:
            low = middle + 1
    return low
