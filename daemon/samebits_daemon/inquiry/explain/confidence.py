"""How unlikely it is that a flag which changes nothing would give so many clean runs.

Both are exact tests: if the flag changed nothing, every way of dealing all the runs into those
with it and those without would be as likely as the one that was seen.
"""

from collections import Counter
from math import comb

WANTED = 0.99
_HIGHEST = 0.999  # runs in one process are not wholly independent, so no more is claimed


def all_clean(shown: int, clean_before: int, clean_after: int) -> float:
    """That `clean_after` runs in a row did not show it, where `shown` had and others had not."""
    total = shown + clean_before + clean_after
    luck = comb(clean_before + clean_after, clean_after) / comb(total, clean_after)
    return min(1 - luck, _HIGHEST)


def all_equal(before: Counter[str], after: Counter[str]) -> float:
    """That the runs `after` all gave one result, where those `before` gave these."""
    runs, pooled = after.total(), before + after
    luck = sum(comb(count, runs) for count in pooled.values()) / comb(pooled.total(), runs)
    return min(1 - luck, _HIGHEST)


def differing(results: Counter[str]) -> int:
    """The runs that did not give the most common result."""
    return results.total() - max(results.values(), default=0)


def runs_needed(before: Counter[str], most: int) -> int:
    """The equal runs that give the highest confidence even if theirs is the commonest result."""
    odd, runs = differing(before), 1
    while runs < most and all_clean(odd, before.total() - odd, runs) < _HIGHEST:
        runs += 1 + runs // 4
    return min(runs, most)
