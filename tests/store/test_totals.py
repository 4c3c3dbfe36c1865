from samebits import Kind, Severity, State, Status
from tests.server.seed import add_results, add_sweep
from tests.store.examples import case, device, finding, observed, sweep


def test_a_sweep_is_counted_by_device_over_its_configs(store):
    one, devices = case(), [device("a/cpu"), device("b/cpu")]
    results = [
        observed(one),
        observed(one, config="mixed"),
        observed(one, device="b/cpu"),
        observed(one, device="b/cpu", config="mixed", status=Status.TIMEOUT),
    ]
    found = [finding("1"), finding("2", kind=Kind.DEVICE_MISMATCH, devices=("b/cpu", "a/cpu"))]
    for id in ("counted", "other"):
        add_results(store, sweep(id, State.COMPLETE), devices, {one: results}, found)
    counts = store.totals.count_by_device("counted")
    store.totals.save_counts("other")
    assert store.totals.count_by_device("other") == counts
    assert counts.observations == {("a/cpu", "ok"): 2, ("b/cpu", "ok"): 1, ("b/cpu", "timeout"): 1}
    assert counts.findings == {("a/cpu", Severity.WARNING): 1, ("b/cpu", Severity.WARNING): 1}


def test_a_schedules_sweeps_follow_each_other(store):
    for id, schedule in (("a", "other"), ("b", "mine"), ("c", "other"), ("d", "mine")):
        add_sweep(store, id, schedule=schedule)
    assert store.totals.sweep_following("mine").id == "b"
    assert store.totals.sweep_following("mine", "b").id == "d"
    assert store.totals.sweep_following("mine", "d") is None
