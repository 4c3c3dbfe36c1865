"""Freezes the inputs of workloads into cases, and gives each case its trial run.

Cases of a built-in suite or a capture come from the store if it has them. A user's workload may
import any code and read any file, so its cases are made again in every sweep.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device, Status
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.messages import Freeze, Frozen, Load, Loaded, TrialRun, TrialRunDone
from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Case, Suite, WorkloadInfo
from samebits_daemon.model.names import stable_id
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.captures import with_tensors

_BATCH_SIZE = 16  # workloads (each in one dtype) to freeze between two checks of the time


class Freezer:
    """Freezes workloads until `in_time` returns False, and lists the rest in `unfrozen`.

    It starts with those swept longest ago, according to `last_swept`, which is keyed by case id.
    """

    def __init__(
        self,
        store: Store,
        dispatcher: TaskDispatcher,
        cpu: Device,
        suites: Sequence[Suite],
        *,
        forward_only: bool,
        in_time: Callable[[], bool] | None,
        last_swept: Mapping[str, int],
    ) -> None:
        self._store, self._dispatcher, self._cpu = store, dispatcher, cpu
        self._forward_only, self._in_time = forward_only, in_time
        self._last_swept = last_swept
        self._suites = {suite.name: suite for suite in suites}
        self.unfrozen: list[str] = []  # workload names, once for each dtype
        # Verify each file, so that a damaged input is frozen again before anything runs on it.
        self._is_stored = cache(store.tensors.is_whole)

    def _origin(self, suite: Suite) -> str:
        """Return the key under which a suite's frozen cases are stored."""
        return stable_id(suite.name, suite.digest, self._cpu.torch if suite.from_torch else "")

    def workloads(self, suites: Sequence[Suite]) -> list[tuple[Suite, WorkloadInfo]]:
        known = {
            suite.name: None if suite.path else self._store.cases.get_workloads(self._origin(suite))
            for suite in suites
        }
        loads = [Load(suite) for suite in suites if known[suite.name] is None]
        for load, result in self._dispatcher.prepare(self._cpu, loads, "freezing"):
            suite = load.suite
            if not isinstance(result.answer, Loaded):
                users_fault = suite.path and result.status is not Status.LOST
                error = InvalidRequestError if users_fault else UnavailableError
                raise error(f"cannot load {suite.path or suite.name}: {result.reason}")
            known[suite.name] = result.answer.workloads
            if not suite.path:
                self._store.cases.put_workloads(self._origin(suite), result.answer.workloads)
        return [(suite, info) for suite in suites for info in known[suite.name] or ()]

    def cases(self, wanted: Sequence[tuple[Suite, str, str]]) -> list[Case]:
        suites = {suite.name: suite for suite, _, _ in wanted}
        origins = {name: self._origin(suite) for name, suite in suites.items()}
        stored = {name: self._store.cases.get_frozen(origin) for name, origin in origins.items()}
        found: dict[Freeze, tuple[Case, ...] | None] = {}
        for suite, workload, dtype in wanted:
            cases = stored[suite.name].get((workload, dtype))
            # Verify a user's inputs too: that removes a damaged file before it is made again.
            whole = cases is not None and all(map(self._is_whole, cases))
            found[Freeze(suite.name, workload, dtype)] = (
                cases if whole and not suite.may_change else None
            )

        due = [t for t, cases in found.items() if cases is None or any(map(self._is_stale, cases))]

        def priority(task: Freeze) -> tuple[bool, int]:
            earlier = stored[task.suite].get((task.workload, task.dtype), ())
            swept = max((self._last_swept.get(case.id, -1) for case in earlier), default=-2)
            # Cases that lack only a trial run go last, since a failing one would delay the rest.
            return found[task] is not None, swept

        due.sort(key=priority)
        size = _BATCH_SIZE if self._in_time else len(due) or 1
        for start in range(0, len(due), size):
            batch = {task: found[task] for task in due[start : start + size]}
            if start and self._in_time and not self._in_time():
                for task in filter(lambda task: not self._can_run(found[task]), batch):
                    self.unfrozen.append(task.workload)
                    found[task] = None
            else:
                found.update(self._completed(batch, origins))
        return [case for cases in found.values() for case in cases or ()]

    def _completed(
        self, batch: dict[Freeze, tuple[Case, ...] | None], origins: dict[str, str]
    ) -> Iterator[tuple[Freeze, tuple[Case, ...]]]:
        frozen = {task: cases for task, cases in batch.items() if cases is not None}
        missing = [task for task in batch if task not in frozen]
        sent = {with_tensors(t, self._suites[t.suite], self._store.tensors): t for t in missing}
        for done, result in self._dispatcher.prepare(self._cpu, list(sent), "freezing"):
            task = sent[done]
            if isinstance(result.answer, Frozen):
                frozen[task] = result.answer.cases
            else:
                yield task, (_failed(task, result.status, result.reason),)

        tried = self.trial_run([case for cases in frozen.values() for case in cases])
        changed: dict[str, dict[tuple[str, str], tuple[Case, ...]]] = {}
        for task, cases in frozen.items():
            cases = tuple(tried.get(case.id, case) for case in cases)
            if cases != batch[task]:
                changed.setdefault(task.suite, {})[task.workload, task.dtype] = cases
            yield task, cases
        for name, entries in changed.items():
            self._store.cases.put_frozen(origins[name], entries)

    def trial_run(self, cases: Sequence[Case]) -> dict[str, Case]:
        """Run the trials that are due. A case that fails is still swept, so that it is reported."""
        stale = list(filter(self._is_stale, cases))
        whole: dict[str, Case] = {}
        # it may have had a full trial run under another dtype name
        if self._forward_only and stale:
            known = self._store.cases.cases_by_id(case.id for case in stale).values()
            whole = {c.id: c for c in known if c.traits and not c.traits.forward_only}
        tried = {case.id: case for case in whole.values() if not self._is_stale(case)}
        stale = [case.untried() for case in stale if case.id not in tried]
        # Earlier sweeps share a case's record, and still need the traits of its backward pass.
        tasks = [TrialRun(case, self._forward_only and case.id not in whole) for case in stale]
        for task, result in self._dispatcher.prepare(self._cpu, tasks, "freezing"):
            case = replace(task.case, trial_seconds=result.seconds)
            if isinstance(result.answer, TrialRunDone):
                tried[case.id] = replace(case, traits=result.answer.traits)
            elif result.status is Status.UNSUPPORTED:
                tried[case.id] = replace(case, untried_on=self._cpu.peer_group)
            elif result.status is Status.TIMEOUT:
                tried[case.id] = case
        return tried

    def _is_whole(self, case: Case) -> bool:
        return all(map(self._is_stored, case.files))

    def _is_stale(self, case: Case) -> bool:
        if self._suites[case.suite].may_change:
            return True
        if case.traits:
            too_little = case.traits.forward_only and not self._forward_only
            return too_little or case.traits.method != TRIAL_RUN_METHOD
        return not case.untried_on or case.untried_on != self._cpu.peer_group

    def _can_run(self, cases: Sequence[Case] | None) -> bool:
        """Whether the cases are usable. Missing traits are fine, but stale ones are not."""
        return cases is not None and not any(c.traits and self._is_stale(c) for c in cases)


def _failed(task: Freeze, status: Status, reason: str) -> Case:
    return Case(
        id=stable_id(task.suite, task.workload, task.dtype, status, reason),
        suite=task.suite,
        workload=task.workload,
        dtype=task.dtype or "unknown",
        status=status,
        reason=f"while freezing its inputs: {reason}",
    )
