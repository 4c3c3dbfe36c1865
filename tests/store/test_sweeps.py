import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from samebits import InvalidRequestError, NotFoundError, State
from samebits.records import ConfigSummary, Divergence
from samebits_daemon.store import Store
from tests.store.examples import NOON, PLAN, case, device, finding, observed, sweep


def test_a_sweep_its_plan_and_its_devices_come_back_whole(store):
    divergence = Divergence(vendor="cpu", max_error_units={"float32": float("inf")})
    full = sweep(configs=(ConfigSummary(name="'; --", divergence=(divergence,)),), notes=("\0é",))
    devices = [device("b/cpu", libraries={"mkl": "1"}), device("a/cpu")]
    store.sweeps.create_sweep(full, PLAN)
    store.sweeps.set_devices("s1", [device("old/cpu")])
    store.sweeps.set_devices("s1", devices)
    assert store.sweeps.get_sweep("s1") == full
    assert repr(store.sweeps.get_plan("s1")) == repr(
        PLAN
    )  # True, 1 and 1.0 are equal, but print apart
    assert store.sweeps.list_devices("s1") == devices
    with pytest.raises(InvalidRequestError, match="already"):
        store.sweeps.create_sweep(full, PLAN)


def test_ids_prefixes_and_latest(store):
    with pytest.raises(NotFoundError, match="no sweeps yet"):
        store.sweeps.get_sweep("latest")
    for id in ("abc", "abcd", "axe"):
        store.sweeps.create_sweep(sweep(id), PLAN)
    assert [store.sweeps.get_sweep(name).id for name in ("abc", "ax", "latest")] == [
        "abc",
        "axe",
        "axe",
    ]
    with pytest.raises(NotFoundError, match="several sweeps begin with 'ab': abcd, abc"):
        store.sweeps.get_sweep("ab")
    for name in ("", "%", "a_e", "AX", "z", "\udc80", "a\0"):
        with pytest.raises(NotFoundError, match="there is no sweep"):
            store.findings.list_findings(name)


def test_paging_is_not_disturbed_by_new_sweeps(store):
    for number in range(4):
        store.sweeps.create_sweep(sweep(f"s{number}"), PLAN)
    first, token = store.sweeps.page_sweeps(2)
    store.sweeps.create_sweep(sweep("new"), PLAN)
    second, end = store.sweeps.page_sweeps(2, token)
    assert ([one.id for one in first + second], end) == (["s3", "s2", "s1", "s0"], "")
    assert [one.id for one in store.sweeps.list_sweeps(limit=2)] == ["new", "s3"]
    assert list(store.sweeps.list_sweeps(limit=0)) == []


def test_newest_sweeps_goes_by_the_time_of_finishing(store):
    for id, schedule, state, hours in [
        ("slow", "nightly", State.COMPLETE, 5),
        ("fast", "nightly", State.PARTIAL, 2),
        ("failed", "nightly", State.FAILED, 9),
        ("other", "adhoc", State.COMPLETE, 1),
    ]:
        ended = NOON + timedelta(hours=hours)
        store.sweeps.create_sweep(sweep(id, state, schedule=schedule, finished_at=ended), PLAN)
    newest = store.sweeps.newest_sweeps([State.COMPLETE, State.PARTIAL])
    assert [one.id for one in newest] == ["other", "slow"]


def test_a_wish_to_cancel_outlives_saves_and_spares_finished_sweeps(store):
    store.sweeps.create_sweep(sweep("open"), PLAN)
    store.sweeps.create_sweep(sweep("done", State.COMPLETE), PLAN)
    with Store(store.home) as other:
        assert other.sweeps.cancel_sweep("op").state is State.QUEUED
        assert other.sweeps.cancel_sweep("done").state is State.COMPLETE
    store.sweeps.save_sweep(sweep("open", State.RUNNING))
    assert (store.sweeps.cancel_requested("open"), store.sweeps.cancel_requested("done")) == (
        True,
        False,
    )


def test_only_sweeps_without_an_owner_are_claimed(store):
    with Store(store.home) as owner:
        for id in ("left", "ended"):
            owner.sweeps.create_sweep(sweep(id), PLAN)
        owner.sweeps.save_sweep(sweep("ended", State.COMPLETE))
        assert store.sweeps.claim_abandoned() == owner.sweeps.claim_abandoned() == []
    assert store.sweeps.claim_abandoned() == [sweep("left")]
    with Store(store.home) as third:
        assert third.sweeps.claim_abandoned() == store.sweeps.claim_abandoned() == []
    store.sweeps.save_sweep(sweep("left", State.FAILED))
    assert list((store.home / "running").iterdir()) == []


def test_a_killed_owner_leaves_its_sweep_to_be_claimed(store):
    script = (
        "import sys, pathlib; from samebits_daemon.store import Store;"
        "from tests.store.examples import *; store = Store(pathlib.Path(sys.argv[1]));"
        "store.sweeps.create_sweep(sweep(), PLAN); print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", script, store.home], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=Path(__file__).parents[2]) as owner:
        owner.stdout.readline()
        assert store.sweeps.claim_abandoned() == []
        owner.kill()
    assert store.sweeps.claim_abandoned() == [sweep()]


def test_a_discarded_sweep_leaves_nothing_to_the_next(store):
    store.sweeps.create_sweep(sweep(), PLAN)
    store.cases.set_cases("s1", [case()])
    store.evidence.add_observations("s1", [observed(case())])
    store.findings.put_findings("s1", [finding()])
    store.sweeps.discard_sweep("s1")
    assert list(store.sweeps.list_sweeps()) == []
    store.sweeps.create_sweep(sweep(), PLAN)
    store.evidence.add_observations("s1", [], {("a/cpu", "default"): {}})
    assert [*store.observations.list_observations("s1"), *store.findings.list_findings("s1")] == []
