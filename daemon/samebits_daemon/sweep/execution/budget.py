"""Fits a sweep into its time budget by running cases in rounds, each sized from the last ones.

Every device and config runs every case of a round, so that all results can be compared.
"""

import math
import time
from collections.abc import Iterator, Sequence

from samebits.errors import NotFoundError
from samebits.records import Severity, Sweep
from samebits_daemon.model.cases import Case
from samebits_daemon.model.findings import CaseKey, case_key
from samebits_daemon.store import Store
from samebits_daemon.sweep.execution.case_order import prioritised

clock = time.monotonic

_FOR_FREEZING, _FOR_JUDGING = 1 / 3, 0.05  # shares of the budget
_FIRST_ROUND, _LATER_ROUND = 0.1, 0.7  # shares of the time that is left
_MOST_GROWTH = 30  # the largest ratio of a round to all earlier ones, whose speed may mislead
_LEAST_WEIGHT = 1e-3


class Budget:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, clock()
        self.waiting: list[Case] = []
        self.worked = 0.0  # seconds spent on cases, without start-up; the caller updates it

    def allows_freezing(self) -> bool:
        return clock() - self._began < _FOR_FREEZING * self._seconds

    def rounds(
        self, store: Store, sweep: Sweep, cases: Sequence[Case], most_checks: float = math.inf
    ) -> Iterator[list[Case]]:
        """Yield each round's cases, to be run before the next round. The rest are `waiting`."""
        request = sweep.request
        checks = {case.id: len(case.checks(request.checks)) for case in cases}

        def weight(case: Case) -> float:
            return max(case.trial_seconds, _LEAST_WEIGHT) * checks[case.id]

        reported_findings = (
            each for each in store.reported_findings.list_reported(sweep.schedule) if not each.gone
        )
        taken, self.waiting = prioritised(
            cases,
            store.cases.last_swept(sweep.schedule),
            {case_key(each.finding) for each in store.suspects.list_suspects()},
            {
                case_key(s.finding)
                for s in reported_findings
                if s.finding.severity is not Severity.INFO
            },
            _baselines_cases(store, request.baseline),
            weight,
        )
        # A first guess at the seconds for each unit of weight. Each round corrects it.
        pace = float(request.repeats * request.processes * len(sweep.configs))
        room, weighed = _FIRST_ROUND * self._left() / pace, 0.0
        while True:
            room -= sum(map(weight, taken))
            most_checks -= sum(checks[case.id] for case in taken)
            waiting, self.waiting = self.waiting, []
            for case in waiting:
                if weight(case) <= room and checks[case.id] <= most_checks:
                    room, most_checks = room - weight(case), most_checks - checks[case.id]
                    taken.append(case)
                else:
                    self.waiting.append(case)
            if not taken:
                return
            began, worked = clock(), self.worked
            yield taken
            weighed += sum(map(weight, taken))
            starting = max(clock() - began - (self.worked - worked), 0.0)  # process start-up
            pace, free = max(self.worked / weighed, 1e-6), self._left() - starting
            all_of_them = sum(map(weight, self.waiting))
            if free < min(starting, pace * all_of_them):  # not worth starting processes again
                return
            # If another round would not be worth its start-up, this one takes all the time left.
            share = _LATER_ROUND if (1 - _LATER_ROUND) * free > 2 * starting else 1.0
            taken, room = [], min(share * free / pace, _MOST_GROWTH * weighed)

    def _left(self) -> float:
        return self._began + (1 - _FOR_JUDGING) * self._seconds - clock()


def _baselines_cases(store: Store, baseline: str) -> set[CaseKey]:
    try:
        return set(map(case_key, store.cases.get_cases(baseline))) if baseline else set()
    except NotFoundError:  # the comparison reports it
        return set()
