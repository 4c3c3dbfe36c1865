"""Simulated cards behind the real fleet: enough of them to share threads, blocks and verdicts."""

import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from samebits import Kind, State, SweepRequest
from samebits_daemon.dispatch.ray import driver_link, node
from samebits_daemon.judge.cohorts import CohortFinder
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan
from tests.benchmarks.simulated_driver import card_id
from tests.benchmarks.simulated_fleet import REQUEST, SimulatedFleet

DEVICES, CASES, FAULTY = 72, 4, card_id(21)


@pytest.fixture(scope="module")
def fleet():
    with closing(SimulatedFleet(DEVICES, cases=CASES, faulty={FAULTY: 2})) as fleet:
        yield fleet


def swept(home, fleet, *attempts):
    with Store(home) as store:
        queued = submit(store, make_plan(SweepRequest(**REQUEST), store))
        for options in (*attempts, {}):
            sweep = run_sweep(store, fleet, queued.id, **options)
            assert sweep.state is (State.QUEUED if options else State.COMPLETE), sweep.error
        listed = store.observations.list_observations(sweep.id)
        observations = sorted(repr(replace(each, seconds=0)) for each in listed)
        report = store.get_report(sweep.id)
    return report.sweep.configs, {each.id: each for each in report.findings}, observations


@pytest.fixture(scope="module")
def usual(fleet, tmp_path_factory):
    return swept(tmp_path_factory.mktemp("usual"), fleet)


def test_the_one_faulty_card_is_found_and_every_observation_is_kept(usual):
    _, findings, observations = usual
    suspects = (each for each in findings.values() if each.kind is Kind.SUSPECT_DEVICE)
    assert Counter((each.devices, each.workload) for each in suspects) == {
        ((FAULTY,), workload): len(REQUEST["configs"]) for workload in ("op0", "op1")
    }
    assert len(set(observations)) == len(observations) == DEVICES * CASES * len(REQUEST["configs"])


def test_cohorts_and_shared_tasks_change_nothing(usual, fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(CohortFinder, "of", lambda *_: None)
    monkeypatch.setattr(node, "_SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(driver_link, "_SHARED_BYTES", 1)  # each list pushes the last one out
    assert swept(tmp_path, fleet) == usual


def test_a_resumed_sweep_ends_as_an_unbroken_one(usual, fleet, tmp_path, monkeypatch):
    suspend, starts, start = threading.Event(), [], node.RayNode.start

    def counted(self, job, *rest):
        starts.append(job)
        if len(starts) == DEVICES * 5:
            suspend.set()
        return start(self, job, *rest)

    monkeypatch.setattr(node.RayNode, "start", counted)
    assert swept(tmp_path, fleet, {"suspend": suspend}) == usual
