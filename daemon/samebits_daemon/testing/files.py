"""The work behind the pytest plugin: one sweep of some of a test file's workloads."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits.records import SweepRequest
from samebits_daemon.model.cases import Suite
from samebits_daemon.sweep.planning.sources import read_suite, suite_of_source
from samebits_daemon.testing.imports import added_folders
from samebits_daemon.testing.outcomes import Outcome, Policy, outcome
from samebits_daemon.testing.sweeping import sweep_suite

_NO_CHECK_APPLIES = "nothing to run"  # the start of the error when no check applies


def sweep_file(
    path: Path,
    workloads: Sequence[str],
    request: SweepRequest,
    *,
    fail_on: str,
    allow: Sequence[str],
    ray: str | None,
    home: Path | None,
) -> dict[str, Outcome]:
    policy, suite = Policy.of(fail_on, allow), _suite(path)
    request = replace(request, suites=(suite.name,), match=tuple(map(glob.escape, workloads)))
    try:
        swept = sweep_suite(lambda _: suite, request, policy, ray=ray, home=home)
    except InvalidRequestError as error:
        if not str(error).startswith(_NO_CHECK_APPLIES):
            raise
        return dict.fromkeys(workloads, Outcome("declined", str(error)))
    return {
        name: outcome(
            name,
            swept.report,
            swept.observations,
            policy,
            swept.explain,
            swept.unseeded.get(name, ()),
        )
        for name in workloads
    }


def _suite(path: Path) -> Suite:
    """The test file as a suite. Its imports are looked up in the folders that pytest added."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root == path.parent or not path.stem.isidentifier():
        return read_suite(path, added_folders())
    # In a package it must be imported by name, or its relative imports would fail.
    module = ".".join(path.relative_to(root).with_suffix("").parts)
    suite = suite_of_source(root / f"{module}.py", f"import {module}\n".encode(), added_folders())
    return replace(suite, name=path.stem)
