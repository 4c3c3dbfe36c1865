"""The order in which a sweep with a budget takes its cases."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from heapq import merge
from itertools import accumulate

from samebits_daemon.model.cases import Case
from samebits_daemon.model.findings import Slot, slot


def in_turn(
    cases: Sequence[Case],
    last_swept: Mapping[str, int],
    accusing: Container[Slot],
    reported: Container[Slot],
    weight: Callable[[Case], float],
) -> tuple[list[Case], list[Case]]:
    """Those that run whatever they cost, and the others, the most telling first.

    Cases with a finding get up to half of the time, so that they cannot stop the rotation. Among
    them, and among the rest, those that have waited longest come first. The first of each runs
    whatever it costs, or a dear case would never have its turn.
    """
    seen: Counter[tuple[str, str]] = Counter()
    ranks = {}
    for case in sorted(cases, key=lambda case: case.sample):
        ranks[case.id] = seen[case.suite, case.workload]
        seen[case.suite, case.workload] += 1

    def turn(case: Case) -> tuple[object, ...]:
        # One case of every workload before a second of any. Products and convolutions take the
        # most paths through a device, so they are the likeliest to meet a fault.
        plain = not (case.traits and case.traits.families)
        return last_swept.get(case.id, 0), ranks[case.id], plain, weight(case)

    telling: list[Case] = []
    others: list[Case] = []
    for case in sorted(cases, key=turn):
        (telling if slot(case) in accusing or slot(case) in reported else others).append(case)
    telling.sort(key=lambda case: slot(case) not in accusing)

    def by_time_spent(queue: list[Case]) -> Iterator[tuple[float, Case]]:
        return zip(accumulate(map(weight, queue), initial=0.0), queue, strict=False)

    rest = merge(by_time_spent(telling[1:]), by_time_spent(others[1:]), key=lambda each: each[0])
    return telling[:1] + others[:1], [case for _, case in rest]
