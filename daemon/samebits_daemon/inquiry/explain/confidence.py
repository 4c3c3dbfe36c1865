"""How unlikely it is that a flag which changes nothing would give so many clean runs.

Both functions are exact permutation tests. If the flag changed nothing, every way to divide the
runs into those with the flag and those without would be equally likely.
"""

from collections import Counter
from math import comb

WANTED = 0.99
_HIGHEST = 0.999  # runs in one process are not wholly independent, so no more is claimed


def all_clean(shown: int, clean_before: int, clean_after: int) -> float:
    """The confidence that a flag removed a finding, given `clean_after` clean runs with it.

    Without the flag, `shown` runs showed the finding and `clean_before` runs did not.
    """
    total = shown + clean_before + clean_after
    luck = comb(clean_before + clean_after, clean_after) / comb(total, clean_after)
    return min(1 - luck, _HIGHEST)


def all_equal(before: Counter[str], after: Counter[str]) -> float:
    """The confidence that a flag removed a race, given that the runs `after` it all agreed.

    Both arguments count how often each result came.
    """
    runs, pooled = after.total(), before + after
    luck = sum(comb(count, runs) for count in pooled.values()) / comb(pooled.total(), runs)
    return min(1 - luck, _HIGHEST)


def differing(results: Counter[str]) -> int:
    """The runs that did not give the most common result."""
    return results.total() - max(results.values(), default=0)


def runs_needed(before: Counter[str], most: int) -> int:
    """How many equal runs reach the highest confidence, even if they give the usual result."""
    odd, runs = differing(before), 1
    while runs < most and all_clean(odd, before.total() - odd, runs) < _HIGHEST:
        runs += 1 + runs // 4
    return min(runs, most)
