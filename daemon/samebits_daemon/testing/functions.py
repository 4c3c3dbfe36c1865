"""The work behind `samebits.check`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samebits.records import Check, Report, Status, SweepRequest
from samebits_daemon.model.cases import DEFAULT_CHECKS, Suite, parse_check
from samebits_daemon.model.configs import DEFAULT_CONFIGS
from samebits_daemon.suites.pickled import source_of
from samebits_daemon.tensors.blob_store import BlobStore, digest_of
from samebits_daemon.testing.imports import uninstalled_modules
from samebits_daemon.testing.outcomes import Outcome, Policy, outcome
from samebits_daemon.testing.sweeping import sweep_suite
from samebits_daemon.torch_core.autocast import active_autocast

_SUITE = "check"


def check(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    declared: Mapping[str, Any],
    request: SweepRequest,
    *,
    fail_on: str,
    allow: Sequence[str],
    ray: str | None,
    home: Path | None,
) -> tuple[Report, Outcome]:
    """`declared` has the options of `samebits.workload`."""
    policy = Policy.of(fail_on, allow)
    named = bool(request.checks)
    request = _under_callers_autocast(_with_declared_forms(request, declared))

    def suite(store: BlobStore) -> Suite:
        source, tensors = source_of(
            function, inputs, keywords, declared, uninstalled_modules(), store
        )
        return Suite(
            name=_SUITE,
            digest=digest_of([source]),
            path="checked.py",
            source=source,
            tensors=tensors,
        )

    swept = sweep_suite(suite, replace(request, suites=(_SUITE,)), policy, ray=ray, home=home)
    # A sweep skips a check or dtype that does not apply. Here the user asked for it, so say so.
    asked, ran = swept.report.sweep.request, swept.observations
    unmet = [
        f"{name} was asked for, and does not apply to it."
        for names, seen in (
            (asked.checks if named else (), {each.check for each in ran}),
            (asked.dtypes, {each.dtype for each in ran}),
        )
        for name in names
        if name not in seen and any(each.status is Status.OK for each in ran)
    ]
    report, name = swept.report, declared["name"]
    if unmet:  # add them to the report, so that its exit status is not 0
        problems = (*report.sweep.problems, *unmet)
        report = replace(report, sweep=replace(report.sweep, problems=problems))
    return report, outcome(name, report, ran, policy, swept.explain, swept.unseeded.get(name, ()))


def _with_declared_forms(request: SweepRequest, declared: Mapping[str, Any]) -> SweepRequest:
    """A form that is declared in the same call is meant to run, whichever checks are named."""
    declares = declared["same_as"] or declared["invariant"] or declared["batch_dim"] is not None
    is_skipped = Check.VARIANTS in map(str.lower, declared["skip"])
    if (
        not declares
        or is_skipped
        or {*map(parse_check, request.checks)} in (set(), {*DEFAULT_CHECKS})
    ):
        return request
    return replace(request, checks=(*request.checks, Check.VARIANTS))


def _under_callers_autocast(request: SweepRequest) -> SweepRequest:
    """`with torch.autocast(...)` around the call does not reach the runners by itself."""
    if not (dtype := active_autocast()):
        return request
    flag = f"autocast={dtype}"
    configs = request.configs or (DEFAULT_CONFIGS,)
    return replace(request, configs=tuple(c if "autocast" in c else f"{c},{flag}" for c in configs))
