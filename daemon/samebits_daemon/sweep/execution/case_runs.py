"""Chooses a sweep's cases and runs them, all at once or within a time budget."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from samebits.errors import InvalidRequestError
from samebits.records import Check
from samebits_daemon.dispatch.device_ids import hardware_id
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.model.cases import Case
from samebits_daemon.model.configs import Config
from samebits_daemon.model.names import listed
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.context import judge_context
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.evidence.early_floors import measure_floors
from samebits_daemon.sweep.evidence.known_references import KnownReferences
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.sweep.execution import budget as budgeting
from samebits_daemon.sweep.execution.budget import Budget
from samebits_daemon.sweep.observation.observe import Planned, observe_all
from samebits_daemon.sweep.observation.recorder import Recorded
from samebits_daemon.sweep.planning.cases import find_cases, require_within_limit, unchecked
from samebits_daemon.sweep.planning.device_selection import Selection
from samebits_daemon.sweep.planning.freezer import Freezer
from samebits_daemon.sweep.progress import Progress


@dataclass(frozen=True)
class CaseRuns:
    store: Store
    known: KnownReferences
    dispatcher: TaskDispatcher
    progress: Progress
    plan: Plan
    selection: Selection
    configs: Sequence[Config]

    def resume(self) -> tuple[Planned, Recorded]:
        """Continue with the cases that an earlier attempt chose, with or without a budget."""
        return self._observe(self.store.cases.get_cases(self.progress.sweep.id), resumed=True)

    def begin(self, budget: Budget | None) -> tuple[Planned, Recorded]:
        freezer = Freezer(
            self.store,
            self.dispatcher,
            self.selection.cpus[0],
            self.plan.suites,
            forward_only=self.plan.request.checks == (Check.FORWARD,),
            in_time=budget.allows_freezing if budget else None,
            last_swept=self.store.cases.last_swept(self.progress.sweep.schedule) if budget else {},
        )
        cases = self._runnable(freezer)
        if budget:
            return self._in_rounds(budget, cases, freezer.unfrozen)
        self._store_cases(cases)
        return self._observe(cases, resumed=False)

    @property
    def _lanes(self) -> int:
        return len(self.selection.devices) * len(self.configs)

    def _runnable(self, freezer: Freezer) -> list[Case]:
        checks, add = self.plan.request.checks, self.progress.add
        found = find_cases(self.store, freezer, self.plan, lambda n: add(notes=[n]), self._lanes)
        cases = list({case.id: case for case in found if case.checks(checks)}.values())
        if not cases and freezer.unfrozen:
            raise InvalidRequestError(
                f"nothing to run: the budget ended before a workload that takes {listed(checks, 6)}"
                " was frozen. Run it again to go on, or give it more time"
            )
        if not cases:
            raise InvalidRequestError(
                f"nothing to run: no selected workload takes {listed(checks, 6)}. The gradient "
                "checks need an output that depends on an input with requires_grad=True; "
                "transforms, and variants other than same_as, need one that draws no random numbers"
            )
        add(notes=unchecked(found, checks))
        return cases

    def _store_cases(self, cases: Sequence[Case], left_out: Sequence[str] = ()) -> None:
        """Store the cases and the number of planned observations. `left_out` names workloads."""
        sweep = self.progress.sweep
        planned = self._lanes * sum(len(case.checks(sweep.request.checks)) for case in cases)
        require_within_limit(self.plan, planned)
        self.progress.raise_if_interrupted()
        self.store.cases.set_cases(sweep.id, cases)
        coverage = replace(
            sweep.coverage,
            workloads=len({(case.suite, case.workload) for case in cases}),
            cases=len(cases),
            planned=planned,
            left_out=len(left_out),
        )
        self.progress.change(coverage=coverage, left_out=tuple(dict.fromkeys(left_out)))

    def _observe(self, cases: Sequence[Case], *, resumed: bool) -> tuple[Planned, Recorded]:
        checks, devices = self.plan.request.checks, self.selection.devices
        planned = [
            (case.asked_for(checks), check) for case in cases for check in case.checks(checks)
        ]
        return planned, observe_all(
            self.store,
            self.dispatcher,
            self.progress,
            planned,
            devices,
            self.configs,
            resumed=resumed,
        )

    def _in_rounds(
        self, budget: Budget, cases: Sequence[Case], unfrozen: Sequence[str]
    ) -> tuple[Planned, Recorded]:
        most_checks = (self.plan.most_observations or math.inf) / self._lanes
        references = References(self.store, self.known, self.dispatcher, self.selection.cpus)
        taken: list[Case] = []
        earlier = 0  # how many of the planned checks belong to earlier rounds
        for more in budget.rounds(self.store, self.progress.sweep, cases, most_checks):
            resumed, taken = bool(taken), taken + more
            self._store_cases(taken, [*(case.workload for case in budget.waiting), *unfrozen])
            planned, recorded = self._observe(taken, resumed=resumed)
            if not budget.waiting or self.progress.stopped():
                break
            began = budgeting.clock()
            self._examine(references, planned[earlier:], recorded)
            budget.worked += self._longest_work(recorded) + budgeting.clock() - began
            earlier = len(planned)
        return planned, recorded

    def _examine(self, references: References, planned: Planned, recorded: Recorded) -> None:
        """Make a round's references and floors, whose cost then sizes the next round."""
        sweep, distances = self.progress.sweep, Distances(self.store)
        context = judge_context(sweep.request, self.selection, self.configs, recorded, distances)
        made = references.for_observed(planned, recorded.ran)
        measure_floors(self.store, sweep, context, references, made)
        distances.save()

    def _longest_work(self, recorded: Recorded) -> float:
        """Return the busiest device's seconds. Installs take turns; runners run in parallel."""
        seconds: dict[str, float] = defaultdict(float)
        for device in self.selection.devices:
            seconds[hardware_id(device)] += (
                recorded.seconds[device.id] / recorded.runners[device.id]
            )
        return max(seconds.values())
