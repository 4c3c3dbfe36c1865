"""Finished sweeps, put into a store without running anything."""

import itertools
import math
from dataclasses import replace

from samebits import Check, Kind, Severity, State, Status
from samebits.records import ConfigSummary
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.model.suspects import SuspectDigests
from tests.store import examples

CONFIGS = ("default", "deterministic")
DEVICES = ("a/cpu", "b/cpu")


def add_sweep(store, sweep_id, devices=(), state=State.COMPLETE, **fields):
    store.sweeps.create_sweep(examples.sweep(sweep_id, state, **fields), examples.PLAN)
    store.sweeps.set_devices(sweep_id, devices)


def add_results(store, sweep, devices, observed, findings=()):
    """A sweep whose summary is tallied from its results: `observed` has a list for each case."""
    totals = SweepTotals(devices, devices[0].id)
    for case, of_case in observed.items():
        totals.add(case, of_case, [each for each in findings if each.workload == case.workload])
    # Finished last, as a real one is: a scrape keeps what it reads of a finished sweep.
    store.sweeps.create_sweep(replace(sweep, state=State.RUNNING), examples.PLAN)
    store.sweeps.set_devices(sweep.id, devices)
    store.cases.set_cases(sweep.id, list(observed))
    store.evidence.add_observations(sweep.id, list(itertools.chain(*observed.values())))
    store.findings.put_findings(sweep.id, findings)
    suspect_findings = [
        (each, SuspectDigests()) for each in findings if each.kind is Kind.SUSPECT_DEVICE
    ]
    store.suspects.record_suspects(sweep.id, suspect_findings)
    store.sweeps.save_sweep(totals.onto(sweep))


def add_large_sweep(store, sweep_id="large"):
    """1,200 findings, and 2,400 observations of which half are not ok."""
    configs = tuple(ConfigSummary(name=name) for name in CONFIGS)
    devices = [examples.device(id) for id in DEVICES]
    add_sweep(store, sweep_id, devices, configs=configs, finished_at=examples.NOON, revision=9)
    cases = [examples.case(f"op{n}", dtype) for n in range(150) for dtype in ("float32", "float16")]
    store.cases.set_cases(sweep_id, cases)
    statuses = {Check.FORWARD: Status.OK, Check.BACKWARD: Status.REFUSED}
    places = list(itertools.product(cases, CONFIGS, DEVICES))
    observed = [
        examples.observed(case, config=config, device=device, check=check, status=status)
        for case, config, device in places
        for check, status in statuses.items()
    ]
    store.evidence.add_observations(sweep_id, observed)
    read_back = {(DEVICES[0], "default"): {"threads": 2, "deterministic": False}}
    store.evidence.add_observations(sweep_id, [], read_back)
    findings = [
        examples.finding(
            f"f{number}",
            kind=list(Kind)[number % 5],
            severity=list(Severity)[number % 3],
            check=list(Check)[number % 7 % 3],
            workload=case.workload,
            dtype=case.dtype,
            config=config,
            devices=(device,),
            error_units=[None, 0.0, math.inf][number % 3],
        )
        for number, (case, config, device) in enumerate(places)
    ]
    store.findings.put_findings(sweep_id, findings)
