"""Finished sweeps, put into a store without running anything."""

import itertools
import math
from dataclasses import replace

from samebits import Check, Kind, Severity, State, Status
from samebits.records import ConfigSummary
from samebits_daemon.judge.tally import Tally
from samebits_daemon.model.accusations import Grounds
from tests.store import examples

CONFIGS = ("default", "deterministic")
DEVICES = ("a/cpu", "b/cpu")


def add_sweep(store, sweep_id, devices=(), state=State.COMPLETE, **fields):
    store.create_sweep(examples.sweep(sweep_id, state, **fields), examples.PLAN)
    store.set_devices(sweep_id, devices)


def add_results(store, sweep, devices, observed, findings=()):
    """A sweep whose summary is tallied from its results: `observed` has a list for each case."""
    tally = Tally(devices, devices[0].id)
    for case, of_case in observed.items():
        tally.add(case, of_case, [each for each in findings if each.workload == case.workload])
    # Finished last, as a real one is: a scrape keeps what it reads of a finished sweep.
    store.create_sweep(replace(sweep, state=State.RUNNING), examples.PLAN)
    store.set_devices(sweep.id, devices)
    store.set_cases(sweep.id, list(observed))
    store.add_observations(sweep.id, list(itertools.chain(*observed.values())))
    store.put_findings(sweep.id, findings)
    charges = [(each, Grounds()) for each in findings if each.kind is Kind.SUSPECT_DEVICE]
    store.accuse(sweep.id, charges)
    store.save_sweep(tally.onto(sweep))


def add_large_sweep(store, sweep_id="large"):
    """1,200 findings, and 2,400 observations of which half are not ok."""
    configs = tuple(ConfigSummary(name=name) for name in CONFIGS)
    devices = [examples.device(id) for id in DEVICES]
    add_sweep(store, sweep_id, devices, configs=configs, finished_at=examples.NOON, revision=9)
    cases = [examples.case(f"op{n}", dtype) for n in range(150) for dtype in ("float32", "float16")]
    store.set_cases(sweep_id, cases)
    statuses = {Check.FORWARD: Status.OK, Check.BACKWARD: Status.REFUSED}
    places = list(itertools.product(cases, CONFIGS, DEVICES))
    observed = [
        examples.observed(case, config=config, device=device, check=check, status=status)
        for case, config, device in places
        for check, status in statuses.items()
    ]
    store.add_observations(sweep_id, observed)
    read_back = {(DEVICES[0], "default"): {"threads": 2, "deterministic": False}}
    store.add_observations(sweep_id, [], read_back)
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
    store.put_findings(sweep_id, findings)
