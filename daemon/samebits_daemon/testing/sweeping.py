"""Runs a test's sweep in a store of its own, which is kept only if it has a finding to explain.

This keeps tests out of the user's store, its `latest` sweep and a daemon's metrics.
"""

import os
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits.records import Observation, Report, State, SweepRequest
from samebits_daemon.local import session
from samebits_daemon.model.cases import Draw, Suite
from samebits_daemon.report.commands import command, rerun_options
from samebits_daemon.store import Store, default_home
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.testing.outcomes import Policy

_URL_VARIABLE, _IN_ITS_HOME = "SAMEBITS_STORE_URL", "sqlite:///store.sqlite"
# A store is deleted once it is this old and there are this many newer ones.
_KEPT_SECONDS, _KEPT_STORES = 24 * 3600, 20


@dataclass(frozen=True)
class SuiteResult:
    report: Report
    observations: list[Observation]
    explain: str  # the `samebits explain` command, without the finding's id
    unseeded: dict[str, tuple[Draw, ...]] = field(default_factory=dict)  # by workload


def sweep_suite(
    make_suite: Callable[[BlobStore], Suite],
    request: SweepRequest,
    policy: Policy,
    *,
    ray: str | None,
    home: Path | None,
) -> SuiteResult:
    """With `home`, it is an ordinary sweep of that store. Raises InvalidRequestError."""
    if ray is not None and not ray.strip():
        raise InvalidRequestError("the Ray address is empty")
    session.require_fleet(ray)
    with _home(home) as (folder, keep), Store(folder, "" if home else _IN_ITS_HOME) as store:
        with store.tensors.in_use():  # or pruning could take the suite's files before its sweep
            report = _sweep(store, make_suite(store.tensors), request, ray)
        observations = list(store.observations.list_observations(report.sweep.id))
        cases = store.cases.get_cases(report.sweep.id)
        unseeded = {case.workload: case.unseeded for case in cases if case.unseeded}
        if any(map(policy.shows, report.findings)):
            keep.set()
    variables = [f"SAMEBITS_HOME={shlex.quote(str(folder))}"]
    variables += [f"{_URL_VARIABLE}="] if os.environ.get(_URL_VARIABLE) and not home else []
    explain = command("explain", *rerun_options(report.sweep, server=None))
    return SuiteResult(report, observations, " ".join([*variables, explain]), unseeded)


def _sweep(store: Store, suite: Suite, request: SweepRequest, ray: str | None) -> Report:
    plan = make_plan(request, store, suites={suite.name: suite})
    stop = threading.Event()
    # In a thread, so that Ctrl-C or a test's timeout cancels it with no signal handler of ours.
    with session.fleet(ray, store.tensors, ()) as fleet, ThreadPoolExecutor(1) as pool:
        queued = submit(store, plan, ray=ray or "")
        running = pool.submit(run_sweep, store, fleet, queued.id, stop=stop)
        try:
            sweep = running.result()
        finally:
            stop.set()
    if sweep.state is State.REJECTED:
        store.sweeps.discard_sweep(sweep.id)
        raise InvalidRequestError(sweep.error)
    return store.get_report(sweep.id)


@contextmanager
def _home(chosen: Path | None) -> Iterator[tuple[Path, threading.Event]]:
    keep = threading.Event()
    if chosen:
        yield chosen.expanduser().absolute(), keep
        return
    try:
        stores = default_home() / "tests"
        stores.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        stores.mkdir(exist_ok=True)
        _prune(stores)
        folder = Path(tempfile.mkdtemp(prefix="", dir=stores))
    except (OSError, RuntimeError):  # in CI the home folder may be read-only, or unknown
        folder = Path(tempfile.mkdtemp(prefix="samebits-test-"))
    try:
        yield folder, keep
    finally:
        if not keep.is_set():
            shutil.rmtree(folder, ignore_errors=True)


def _prune(stores: Path) -> None:
    ages = {}
    for database in stores.glob("*/store.sqlite"):
        with suppress(FileNotFoundError):  # another test has just removed its own
            ages[database.parent] = time.time() - database.stat().st_mtime
    for folder in sorted(ages, key=ages.__getitem__)[_KEPT_STORES:]:
        if ages[folder] > _KEPT_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
