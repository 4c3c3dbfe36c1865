"""Finds a sweep's cases: those frozen earlier, and the rest frozen now."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from samebits.errors import InvalidRequestError, LimitError
from samebits.records import Check, SweepRequest
from samebits_daemon.model.cases import Case, WorkloadInfo, only_seeded_here
from samebits_daemon.model.dtypes import CONVERTIBLE
from samebits_daemon.model.forms import DECLARED_FORMS
from samebits_daemon.model.names import listed, matches_any, unknown
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.baseline_inputs import on_baseline_inputs
from samebits_daemon.sweep.planning.captures import capture_notes
from samebits_daemon.sweep.planning.freezer import Freezer

_REFERENCE_UNUSED = "A reference= cannot judge a result that depends on random numbers"
_FORMS_UNUSED = "A same_as, batch_dim or invariant is not checked without --check variants"


def find_cases(
    store: Store,
    freezer: Freezer,
    plan: Plan,
    note: Callable[[str], object],
    lanes: int,
) -> list[Case]:
    """Return the sweep's cases. `lanes` is the number of devices times the number of configs."""
    require_within_limit(plan, lanes, at_least=True)
    request = plan.request
    for text in capture_notes(plan.suites):
        note(text)
    if request.cases_from:
        earlier = _earlier(store, request)
        tried = freezer.trial_run([case for case in earlier if case.traits])
        return [tried.get(case.id, case) for case in earlier]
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
    if replacements := on_baseline_inputs(store, plan, cases):
        tried = freezer.trial_run(list(replacements.values()))
        replacements = {own: tried.get(case.id, case) for own, case in replacements.items()}
        names = list(dict.fromkeys(case.workload for case in replacements.values()))
        note(f"The baseline's inputs were run in place of today's, in {listed(names)}.")
    return [replacements.get(case.id, case) for case in cases]


def require_within_limit(plan: Plan, observations: int, *, at_least: bool = False) -> None:
    if plan.most_observations is not None and observations > plan.most_observations:
        raise LimitError(
            f"the sweep would plan {'at least ' * at_least}{observations:,} observations, and"
            f" {plan.most_observations:,} is the most: narrow it, or raise observations under"
            " [limits] in the daemon's settings"
        )


def unchecked(cases: Sequence[Case], checks: Sequence[Check]) -> Iterator[str]:
    """Notes on what the selected cases leave unchecked."""
    workloads: dict[str, dict[str, None]] = defaultdict(dict)
    checked = {case.workload for case in cases if case.checks(checks)}
    for case in cases:
        for remark in case.traits.remarks if case.traits else ():
            workloads[remark][case.workload] = None
        if case.unseeded:
            workloads[only_seeded_here(case.unseeded)][case.workload] = None
        if case.declares_reference and case.random:
            workloads[_REFERENCE_UNUSED][case.workload] = None
        forms = {*DECLARED_FORMS} & {*(case.traits.variants if case.traits else ())}
        if forms and Check.VARIANTS not in (*case.checks(checks), *case.skip):
            workloads[_FORMS_UNUSED][case.workload] = None
        if case.workload not in checked:
            workloads["None of these checks applies"][case.workload] = None
    for remark, names in workloads.items():
        yield f"{remark}, in {listed(list(names))}."


def _selected(request: SweepRequest, workload: str) -> bool:
    return matches_any(workload, request.match or ("*",))


def _require_matches(request: SweepRequest, workloads: Sequence[str]) -> None:
    for glob in request.match:
        if not any(matches_any(name, [glob]) for name in workloads):
            raise unknown("workload", glob, dict.fromkeys(workloads))


def _dtypes(request: SweepRequest, info: WorkloadInfo) -> Sequence[str]:
    if not request.dtypes:
        return info.dtypes or ("",)
    return [dtype for dtype in request.dtypes if dtype in (info.only or CONVERTIBLE)]


def _earlier(store: Store, request: SweepRequest) -> list[Case]:
    cases = [
        case for case in store.cases.get_cases(request.cases_from) if case.suite in request.suites
    ]
    if cases:
        _require_matches(request, [case.workload for case in cases])
    cases = [case for case in cases if _selected(request, case.workload)]
    cases = [case for case in cases if not request.dtypes or case.dtype in request.dtypes]
    if not cases:
        raise InvalidRequestError(f"sweep {request.cases_from} has no such frozen case")
    return cases
