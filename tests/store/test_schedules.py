from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from samebits import Coverage, State
from samebits_daemon.store.repositories.schedules import Expected, ScheduleState
from tests.store.examples import NOON, PLAN, device, sweep


def test_a_schedules_memory_is_its_own_and_loses_no_change(store):
    def meet(name):
        met = {name: Expected(device(name), NOON)}
        store.schedules.update_schedule_state(
            "n", lambda old: replace(old, expected=old.expected | met)
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(meet, "abcdefgh"))
    expected = {name: Expected(device(name), NOON) for name in "abcdefgh"}
    assert store.schedules.schedule_state("n") == ScheduleState(expected=expected)
    assert store.schedules.schedule_state("other") == ScheduleState()


def test_the_last_sweep_of_each_schedule(store):
    for sweep_id, schedule in (("z", "n"), ("y", "m"), ("x", "n")):
        store.sweeps.create_sweep(sweep(sweep_id, State.QUEUED, schedule=schedule), PLAN)
    assert store.schedules.last_sweep_ids() == {"n": "x", "m": "y"}


def test_a_schedule_named_in_persian_can_have_a_baseline(store):
    name = "\u0634\u0628\u200c\u0647\u0627"
    store.sweeps.create_sweep(sweep("s", State.COMPLETE, coverage=Coverage(ok=1)), PLAN)
    assert store.baselines.pin_baseline("s", schedule=name).schedule == name
