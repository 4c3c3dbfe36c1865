"""The order in which a sweep with a budget takes its cases."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from heapq import merge
from itertools import accumulate

from samebits_daemon.model.cases import Case
from samebits_daemon.model.findings import CaseKey, case_key


def prioritised(
    cases: Sequence[Case],
    last_swept: Mapping[str, int],
    suspects: Container[CaseKey],
    reported: Container[CaseKey],
    of_baseline: Container[CaseKey],
    weight: Callable[[Case], float],
) -> tuple[list[Case], list[Case]]:
    """Return the cases that run whatever they cost, and the others in order of priority.

    There are three queues: cases with a finding, cases of the baseline, and the rest. They share
    the time equally, so that none starves the others. In each queue the cases that have waited
    longest come first. The first always runs, or a slow case would never run at all.
    """
    seen: Counter[tuple[str, str]] = Counter()
    ranks = {}
    for case in sorted(cases, key=lambda case: case.sample):
        ranks[case.id] = seen[case.suite, case.workload]
        seen[case.suite, case.workload] += 1

    def priority(case: Case) -> tuple[object, ...]:
        # Take one case of every workload before a second of any. Matmuls and convolutions use the
        # most parts of a device, so they are the likeliest to hit a fault.
        plain = not (case.traits and case.traits.families)
        return last_swept.get(case.id, 0), ranks[case.id], plain, weight(case)

    with_findings: list[Case] = []
    compared: list[Case] = []
    others: list[Case] = []
    for case in sorted(cases, key=priority):
        if case_key(case) in suspects or case_key(case) in reported:
            with_findings.append(case)
        else:
            (compared if case_key(case) in of_baseline else others).append(case)
    with_findings.sort(key=lambda case: case_key(case) not in suspects)
    queues = (with_findings, compared, others)

    def by_time_spent(queue: list[Case]) -> Iterator[tuple[float, Case]]:
        return zip(accumulate(map(weight, queue), initial=0.0), queue, strict=False)

    rest = merge(*(by_time_spent(queue[1:]) for queue in queues), key=lambda each: each[0])
    return [queue[0] for queue in queues if queue], [case for _, case in rest]
