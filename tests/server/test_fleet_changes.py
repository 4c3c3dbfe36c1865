"""Nodes that join, change and go: which start a sweep, and which are absent."""

from datetime import UTC, datetime

import pytest

from samebits import State
from tests.server.scheduling import ListedFleet, Rig, cpu

WATCHING = {"cron": "0 0 29 2 *", "on_change": True}
PAST_PROBING = "this fleet runs nothing"


@pytest.fixture
def rig(store):
    rig = Rig(store, datetime.now(UTC), ListedFleet("a", "b"))
    rig.configure({"cron": WATCHING["cron"]})
    return rig


def settled(rig):
    rig.after(seconds=1)
    return rig.after(seconds=30)


def absent(sweep):
    return [device.id for device in sweep.absent]


def test_a_node_that_joins_starts_one_sweep_once_the_cluster_has_settled(rig):
    rig.configure(WATCHING)
    with rig.daemon():
        assert (settled(rig), rig.fleet.probes) == ([], 1)
        for node in "cde":
            rig.fleet.nodes[node] = cpu(node)
            assert rig.after(seconds=1) == rig.after(seconds=20) == []
        assert rig.after(seconds=10) == settled(rig) == rig.after(hours=1) == ["change"]


def test_a_rolling_upgrade_is_swept_once(rig):
    rig.configure(WATCHING)
    with rig.daemon():
        for node in "ab":
            del rig.fleet.nodes[node]
            assert rig.after(seconds=1) == rig.after(minutes=3) == []
            rig.fleet.nodes[f"{node} again"] = cpu(node, driver="new")
            assert rig.after(seconds=1) == []
        assert (settled(rig), rig.fleet.probes) == (["change"], 3)  # the last is the sweep's


def test_a_cluster_that_never_settles_is_swept_all_the_same(rig):
    rig.configure(WATCHING)
    with rig.daemon():
        for number in range(50):
            rig.fleet.nodes[f"n{number}"] = cpu(f"n{number}")
            triggers = rig.after(seconds=20)
        assert triggers == ["change"]


def test_a_restart_that_changes_nothing_and_a_node_that_is_not_selected_start_none(rig):
    rig.configure(WATCHING | {"devices": ["a", "b"]})
    with rig.daemon():
        rig.fleet.nodes = {"a": cpu("a"), "b again": cpu("b"), "c": cpu("c")}
        assert (settled(rig), rig.fleet.probes) == ([], 2)


def test_an_upgrade_beneath_a_node_or_during_downtime_is_noticed(rig):
    rig.configure(WATCHING)
    with rig.daemon():
        rig.fleet.nodes["a"] = cpu("a", torch="2.14")
        assert rig.after(minutes=59) == []
        assert rig.after(minutes=1) == ["change"]
    with rig.daemon():
        assert settled(rig) == ["change"]
    rig.fleet.nodes["a"] = cpu("a")
    with rig.daemon():
        assert settled(rig) == ["change", "change"]


def test_a_change_whose_sweep_never_probes_starts_no_loop(rig, tmp_path):
    (tmp_path / "model.py").write_text("")
    rig.configure(WATCHING | {"suites": [str(tmp_path / "model.py")]})
    (tmp_path / "model.py").unlink()
    with rig.daemon():
        rig.fleet.nodes["c"] = cpu("c")
        assert settled(rig) == rig.after(hours=1) == rig.after(hours=1) == ["change"]


def test_an_absent_node_that_returns_is_swept(rig):
    rig.configure(WATCHING)
    with rig.daemon():
        rig.sweep()
        del rig.fleet.nodes["b"]
        assert absent(rig.sweep()) == ["cpu:b"]
        rig.fleet.nodes["b again"] = cpu("b")
        assert settled(rig) == ["request", "request", "change"]
    assert absent(rig.sweeps()[-1]) == []


def test_a_device_stays_absent_through_restarts_until_it_is_retired(rig):
    with rig.daemon():
        assert absent(rig.sweep()) == []
    del rig.fleet.nodes["b"]
    for _ in range(2):
        with rig.daemon():
            sweep = rig.sweep()
        assert sweep.absent == (cpu("b"),)
        assert sweep.problems[0].startswith("Expected and absent: cpu:b (last seen on b, 20")
    for retired in (["cpu:b"], []):  # for good, even when the line is taken out again
        rig.configure({"cron": WATCHING["cron"]}, absence={"ignore": retired})
        with rig.daemon():
            sweep = rig.sweep()
        assert (sweep.absent, sweep.problems) == ((), ())


def test_a_device_is_forgotten_in_time_but_not_before_it_was_missed(rig):
    rig.configure({"cron": WATCHING["cron"]}, absence={"forget_after_days": 2})
    with rig.daemon():
        rig.sweep()
        del rig.fleet.nodes["b"]
        assert absent(rig.sweep()) == absent(rig.sweep()) == ["cpu:b"]
        del rig.fleet.nodes["a"]
        rig.after(days=7)
        assert absent(rig.sweep()) == ["cpu:a"]


def test_what_the_settings_no_longer_take_is_not_expected(rig):
    rig.fleet.nodes["next"] = cpu("a", id="cpu:a@next", interpreter="next")
    with rig.daemon():
        rig.sweep()
        rig.fleet.nodes = {"a": cpu("a")}
        rig.configure({"cron": WATCHING["cron"], "devices": ["a"]})
        assert absent(rig.sweep()) == []


def test_a_glob_whose_devices_went_is_no_typing_mistake(rig):
    rig.fleet.nodes["c"] = cpu("c")
    asked = {"cron": WATCHING["cron"], "devices": ["b", "c"], "reference_device": "b"}
    rig.configure(asked)
    with rig.daemon():
        rig.sweep()
        del rig.fleet.nodes["b"]
        some = rig.sweep()
        del rig.fleet.nodes["c"]
        none = rig.sweep()
        rig.configure(asked | {"devices": ["a", "d"], "reference_device": ""})
        mistyped = rig.sweep()
    assert (absent(some), some.reference_device, some.error) == (["cpu:b"], "cpu:c", PAST_PROBING)
    assert (absent(none), none.state) == (["cpu:b", "cpu:c"], State.FAILED)
    assert none.error == "no device can be swept: all that matched 'b', 'c' are gone"
    assert (absent(mistyped), mistyped.state) == ([], State.REJECTED)
