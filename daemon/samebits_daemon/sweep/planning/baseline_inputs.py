"""Runs today's source on a baseline's frozen inputs, so that the results can be compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from samebits.errors import NotFoundError
from samebits.records import Status
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.findings import CaseKey, case_key
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.tensors import container
from samebits_daemon.tensors.blob_store import BlobStore, DamagedTensorError


def on_baseline_inputs(store: Store, plan: Plan, cases: Sequence[Case]) -> dict[str, Case]:
    """Return, by case id, a replacement for each case that can take the baseline's inputs.

    A replacement has traits only if an earlier sweep gave it a trial run.
    """
    try:
        earlier = store.cases.get_cases(plan.request.baseline) if plan.request.baseline else []
    except NotFoundError:  # the comparison reports it
        return {}
    by_case_key: dict[CaseKey, list[Case]] = defaultdict(list)
    for case in earlier:
        by_case_key[case_key(case)] += [case] if case.status is Status.OK else []
    suites = {suite.name: suite for suite in plan.suites}
    replacements = {}
    for case in cases:
        suite, olds = suites[case.suite], by_case_key[case_key(case)]
        if case.status is not Status.OK or any(_frozen(old) == _frozen(case) for old in olds):
            continue
        if old := next((each for each in olds if _fits(store.tensors, suite, each, case)), None):
            parts = (suite.name, suite.digest, case.workload, case.sample, case.dtype)
            replacements[case.id] = replace(
                case,
                id=stable_id(*parts, old.inputs_file),
                inputs=old.inputs,
                large=old.large,
                upstream=old.upstream,
                traits=None,
            )
    known = store.cases.cases_by_id(case.id for case in replacements.values())
    return {
        own: replace(case, traits=known[case.id].traits) if case.id in known else case
        for own, case in replacements.items()
    }


def _frozen(case: Case) -> tuple[str, str]:
    return case.inputs, case.upstream


def _fits(tensors: BlobStore, suite: Suite, old: Case, case: Case) -> bool:
    """Whether only tensor values differ, and no shape, stride, dtype or plain argument."""
    if not all(digest in tensors for digest in old.files):
        return False
    if suite.from_torch:  # torch's own ops accept the samples of an older torch
        return True
    try:
        then, now = (container.whole_header(tensors.view(each.inputs_file)) for each in (old, case))
    except DamagedTensorError:
        return False
    if not then["state"]:  # in store format 1, captured tensors were not frozen
        lists = ("storages", "sizes", "tensors")  # the state comes last in each
        now |= {"state": {}} | {key: now[key][: len(then[key])] for key in lists}
    return bool(then == now)
