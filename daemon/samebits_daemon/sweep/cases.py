"""Finds a sweep's cases: those frozen earlier, and the rest frozen now."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from samebits.errors import InvalidRequestError, LimitError, UnavailableError
from samebits.records import Check, Device, Status, SweepRequest
from samebits_daemon.messages import Freeze, Frozen, Load, Loaded, Survey, Surveyed
from samebits_daemon.model.cases import SURVEY_METHOD, Case, Suite, WorkloadInfo
from samebits_daemon.model.dtypes import CONVERTIBLE
from samebits_daemon.model.names import listed, stable_id, unknown
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.baseline_inputs import on_baseline_inputs
from samebits_daemon.sweep.courier import Courier


def find_cases(
    store: Store,
    courier: Courier,
    plan: Plan,
    cpu: Device,
    note: Callable[[str], object],
    lanes: int,
) -> list[Case]:
    """`lanes` is the number of devices times that of configs."""
    require_within_limit(plan, lanes, at_least=True)
    request = plan.request
    freezer = _Freezer(store, courier, cpu, forward_only=request.checks == (Check.FORWARD,))
    if request.cases_from:
        earlier = _earlier(store, request)
        surveyed = freezer.survey([case for case in earlier if case.traits])
        return [surveyed.get(case.id, case) for case in earlier]
    workloads = freezer.workloads(plan.suites)
    _require_matches(request, [info.name for _, info in workloads])
    wanted = [
        (suite, info.name, dtype)
        for suite, info in workloads
        if _selected(request, info.name)
        for dtype in _dtypes(request, info)
    ]
    if Check.FORWARD in request.checks:  # which other checks apply is known only after freezing
        distinct = {(suite.name, name) for suite, name, _ in wanted}
        require_within_limit(plan, len(distinct) * lanes, at_least=True)
    # A workload with no floating-point input is one case, whichever dtypes are asked for.
    cases = list({case.id: case for case in freezer.cases(wanted)}.values())
    if not cases:
        raise InvalidRequestError(f"no selected workload runs in {listed(request.dtypes, 6)}")
    if stand_ins := on_baseline_inputs(store, plan, cases):
        surveyed = freezer.survey(list(stand_ins.values()))
        stand_ins = {own: surveyed.get(case.id, case) for own, case in stand_ins.items()}
        names = list(dict.fromkeys(case.workload for case in stand_ins.values()))
        note(f"The baseline's inputs were run in place of today's, in {listed(names)}.")
    return [stand_ins.get(case.id, case) for case in cases]


def require_within_limit(plan: Plan, observations: int, *, at_least: bool = False) -> None:
    if plan.most_observations is not None and observations > plan.most_observations:
        raise LimitError(
            f"the sweep would plan {'at least ' * at_least}{observations:,} observations, and"
            f" {plan.most_observations:,} is the most: narrow it, or raise observations under"
            " [limits] in the daemon's settings"
        )


def left_out(cases: Sequence[Case], checks: Sequence[Check]) -> Iterator[str]:
    """Notes on what the selected cases leave unchecked."""
    workloads: dict[str, dict[str, None]] = defaultdict(dict)
    checked = {case.workload for case in cases if case.checks(checks)}
    for case in cases:
        for remark in case.traits.remarks if case.traits else ():
            workloads[remark][case.workload] = None
        if case.workload not in checked:
            workloads["None of these checks applies"][case.workload] = None
    for remark, names in workloads.items():
        yield f"{remark}, in {listed(list(names))}."


def _selected(request: SweepRequest, workload: str) -> bool:
    return any(workload == glob or fnmatchcase(workload, glob) for glob in request.match or ("*",))


def _require_matches(request: SweepRequest, workloads: Sequence[str]) -> None:
    for glob in request.match:
        if not any(_selected(replace(request, match=(glob,)), name) for name in workloads):
            raise unknown("workload", glob, dict.fromkeys(workloads))


def _dtypes(request: SweepRequest, info: WorkloadInfo) -> Sequence[str]:
    if not request.dtypes:
        return info.dtypes or ("",)
    return [dtype for dtype in request.dtypes if dtype in (info.only or CONVERTIBLE)]


def _earlier(store: Store, request: SweepRequest) -> list[Case]:
    cases = [case for case in store.get_cases(request.cases_from) if case.suite in request.suites]
    if cases:
        _require_matches(request, [case.workload for case in cases])
    cases = [case for case in cases if _selected(request, case.workload)]
    cases = [case for case in cases if not request.dtypes or case.dtype in request.dtypes]
    if not cases:
        raise InvalidRequestError(f"sweep {request.cases_from} has no such frozen case")
    return cases


class _Freezer:
    def __init__(self, store: Store, courier: Courier, cpu: Device, *, forward_only: bool) -> None:
        self._store, self._courier, self._cpu = store, courier, cpu
        self._forward_only = forward_only
        # Read whole, so that a damaged input is frozen again before anything runs on it.
        self._is_stored = cache(store.tensors.is_whole)

    def _origin(self, suite: Suite) -> str:
        """What a suite's frozen cases are kept under."""
        return stable_id(suite.name, suite.digest, self._cpu.torch if suite.from_torch else "")

    def workloads(self, suites: Sequence[Suite]) -> list[tuple[Suite, WorkloadInfo]]:
        known = {suite.name: self._store.get_workloads(self._origin(suite)) for suite in suites}
        loads = [Load(suite) for suite in suites if known[suite.name] is None]
        for load, result in self._courier.prepare(self._cpu, loads, "freezing"):
            suite = load.suite
            if not isinstance(result.answer, Loaded):
                users_fault = suite.path and result.status is not Status.LOST
                error = InvalidRequestError if users_fault else UnavailableError
                raise error(f"cannot load {suite.path or suite.name}: {result.reason}")
            known[suite.name] = result.answer.workloads
            self._store.put_workloads(self._origin(suite), result.answer.workloads)
        return [(suite, info) for suite in suites for info in known[suite.name] or ()]

    def cases(self, wanted: Sequence[tuple[Suite, str, str]]) -> Iterator[Case]:
        suites = {suite.name: suite for suite, _, _ in wanted}
        stored = {name: self._store.get_frozen(self._origin(s)) for name, s in suites.items()}
        frozen: dict[Freeze, tuple[Case, ...] | None] = {}
        for suite, workload, dtype in wanted:
            cases = stored[suite.name].get((workload, dtype))
            whole = cases is not None and all(map(self._is_whole, cases))
            frozen[Freeze(suite.name, workload, dtype)] = cases if whole else None

        missing = [task for task, cases in frozen.items() if cases is None]
        failed: dict[Freeze, Case] = {}
        for task, result in self._courier.prepare(self._cpu, missing, "freezing"):
            if isinstance(result.answer, Frozen):
                frozen[task] = result.answer.cases
            else:
                failed[task] = _failed(task, result.status, result.reason)

        surveyed = self.survey([case for cases in frozen.values() for case in cases or ()])
        changed: dict[str, dict[tuple[str, str], tuple[Case, ...]]] = {name: {} for name in suites}
        for task, cases in frozen.items():
            if cases is None:
                yield failed[task]
                continue
            cases = tuple(surveyed.get(case.id, case) for case in cases)
            if cases != stored[task.suite].get((task.workload, task.dtype)):
                changed[task.suite][task.workload, task.dtype] = cases
            yield from cases
        for name, entries in changed.items():
            self._store.put_frozen(self._origin(suites[name]), entries)

    def _is_whole(self, case: Case) -> bool:
        return all(self._is_stored(digest) for digest in (case.inputs, case.upstream) if digest)

    def survey(self, cases: Sequence[Case]) -> dict[str, Case]:
        """A case whose trial run fails is swept all the same, and fails where that can be seen."""
        stale = filter(self._is_stale, cases)
        tasks = [Survey(replace(case, traits=None), self._forward_only) for case in stale]
        surveyed = {}
        for task, result in self._courier.prepare(self._cpu, tasks, "freezing"):
            if isinstance(result.answer, Surveyed):
                surveyed[task.case.id] = replace(task.case, traits=result.answer.traits)
            elif result.status is Status.UNSUPPORTED:
                surveyed[task.case.id] = replace(task.case, untried_on=self._cpu.peer_group)
        return surveyed

    def _is_stale(self, case: Case) -> bool:
        if case.traits:
            too_little = case.traits.forward_only and not self._forward_only
            return too_little or case.traits.method != SURVEY_METHOD
        return not case.untried_on or case.untried_on != self._cpu.peer_group


def _failed(task: Freeze, status: Status, reason: str) -> Case:
    return Case(
        id=stable_id(task.suite, task.workload, task.dtype, status, reason),
        suite=task.suite,
        workload=task.workload,
        dtype=task.dtype or "unknown",
        status=status,
        reason=f"while freezing its inputs: {reason}",
    )
