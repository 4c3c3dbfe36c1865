import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from samebits import Client, Coverage, LimitError, NotFoundError, State, UnavailableError
from tests.runner.devices.command import samebits
from tests.server.daemon import GatedFleet, eventually, in_process, value
from tests.server.scheduling import Rig
from tests.server.seed import add_sweep

NIGHTLY = {"name": "nightly", "cron": "30 2 * * *", "suites": ["quick"]}


@pytest.fixture
def rig(store):
    rig = Rig(store)  # at noon
    rig.configure({})
    return rig


def test_it_fires_when_due_and_not_on_a_first_start(rig):
    with rig.daemon():
        assert rig.after(hours=14, minutes=29, seconds=59) == []
        assert rig.after(seconds=1) == rig.after(seconds=1) == ["cron"]
    assert rig.sweeps()[0].schedule == "nightly"


@pytest.mark.parametrize("day", [(2026, 3, 27), (2026, 10, 23)])
@pytest.mark.parametrize("seed", range(3))
def test_one_sweep_a_night_through_a_clock_change_and_any_restarts(rig, day, seed):
    chance, nights = random.Random(seed), []
    rig.configure({"timezone": "Europe/Berlin"})
    rig.now = datetime(*day, 12, tzinfo=UTC)
    end = rig.now + timedelta(days=3)
    while rig.now < end:
        with rig.daemon():
            for _ in range(chance.randint(1, 6)):
                near = rig.now.hour in (23, 0, 1, 2)
                rig.now = min(
                    end, rig.now + timedelta(minutes=chance.randint(1, 30 if near else 240))
                )
                nights += [rig.now] * (len(rig.after()) - len(nights))
    local = [night.astimezone(ZoneInfo("Europe/Berlin")) for night in nights]
    assert [night.day - day[2] for night in local] == [1, 2, 3]
    assert all((night.hour, night.minute) >= (2, 30) for night in local)


def test_downtime_costs_one_catch_up_however_long(rig):
    with rig.daemon():
        pass
    rig.now += timedelta(hours=1)
    with rig.daemon():
        assert rig.after() == []
    rig.now += timedelta(days=9)
    for _ in range(2):
        with rig.daemon():
            assert rig.after(minutes=1) == ["catch_up"]


def test_a_sweep_that_a_stop_cut_off_is_resumed_and_never_doubled(rig):
    for hours_down, hours_up in ((0, 14.5), (0, 0), (48, 0)):
        rig.fleet.gate.clear()
        rig.now += timedelta(hours=hours_down)
        with rig.daemon():
            assert rig.after(hours=hours_up) == ["cron"]
            assert rig.scheduler.trigger("nightly").id == rig.sweeps()[0].id
        assert rig.sweeps()[0].state is State.QUEUED
    with rig.daemon():
        assert rig.after() == ["cron"]
    assert rig.sweeps()[0].error == "this fleet runs nothing"


def test_a_sweep_that_was_cancelled_by_hand_is_not_made_up(rig):
    rig.fleet.gate.clear()
    with rig.daemon():
        rig.after(hours=14.5)
        rig.queue.cancel("latest")
        rig.drain()
    with rig.daemon():
        assert rig.after() == ["cron"]


def test_jumps_of_the_wall_clock(rig):
    with rig.daemon():
        assert rig.after(hours=14.5) == ["cron"]
        assert rig.after(minutes=-40) == rig.after(minutes=40) == ["cron"]
        assert rig.after(days=3650) == ["cron", "catch_up"]
        # Put right again, it must not stay silent for ten years.
        assert rig.after(days=-3650, hours=1) == ["cron", "catch_up"]
        assert rig.after(hours=23) == ["cron", "catch_up", "cron"]


def test_sweeps_of_one_schedule_never_overlap(rig):
    rig.configure({"cron": "* * * * *"})
    rig.fleet.gate.clear()
    with rig.daemon():
        assert rig.after(minutes=1) == rig.after(minutes=1) == ["cron"]
        assert rig.scheduler.trigger("nightly").id == rig.sweeps()[0].id
        rig.fleet.gate.set()
        rig.drain()
        assert rig.after(seconds=30) == ["cron"]
        assert rig.after(seconds=30) == ["cron", "cron"]


def test_a_new_cron_owes_nothing_for_the_past(rig):
    with rig.daemon():
        rig.after(hours=5)
        rig.configure({"cron": "0 15 * * *"})
        assert rig.after() == []
        assert rig.after(hours=22) == ["cron"]


def test_a_file_that_broke_leaves_a_rejected_sweep(rig, tmp_path):
    (tmp_path / "model.py").write_text("import samebits\n")
    rig.configure({"suites": [str(tmp_path / "model.py")]})
    with rig.daemon():
        (tmp_path / "model.py").write_text("def (\n")
        assert rig.after(hours=14.5) == rig.after(seconds=1) == ["cron"]
    (sweep,) = rig.sweeps()
    assert (sweep.state, sweep.schedule) == (State.REJECTED, "nightly")
    assert "model.py, line 1: SyntaxError" in sweep.error


def test_a_firing_outlasts_trouble_with_the_store(rig, monkeypatch, caplog):
    def away(*_):
        raise UnavailableError("the store is away")

    with rig.daemon():
        with monkeypatch.context() as patch:
            patch.setattr(rig.store.sweeps, "create_sweep", away)
            assert rig.after(hours=14.5) == rig.after(seconds=1) == []
        assert rig.after(seconds=1) == ["cron"]
    assert caplog.text.count("the store is away") == 1


def test_a_sweep_gets_the_pinned_baseline_and_nothing_else_from_it(rig, store):
    add_sweep(store, "golden", coverage=Coverage(ok=1))
    store.baselines.pin_baseline("golden", schedule="nightly")
    with rig.daemon():
        request = rig.sweep().request
        (listed,) = rig.scheduler.schedules()
    assert (request.baseline, request.configs, listed.baseline) == ("golden", (), "golden")


def test_the_store_is_pruned_after_each_sweep(rig):
    rig.configure({}, store={"keep_sweeps": 2})
    with rig.daemon():
        ids = [rig.sweep().id for _ in range(4)]
    assert [sweep.id for sweep in rig.sweeps()] == ids[2:]


def test_a_turn_waits_in_order_and_holds_up_later_sweeps(rig):
    rig.fleet.gate.clear()
    waiting, stop = threading.Event(), threading.Event()

    def inquire():
        with rig.queue.turn(stop, waiting.set):
            rig.scheduler.trigger("nightly")
            stop.wait(0.2)
            return [sweep.state.finished for sweep in rig.sweeps()], rig.fleet.probes

    with rig.daemon(), ThreadPoolExecutor() as pool:
        rig.scheduler.trigger("nightly")
        inquiry = pool.submit(inquire)
        assert waiting.wait(60)
        rig.fleet.gate.set()
        assert inquiry.result() == ([True, False], 1)


def test_a_turn_can_be_given_up_and_is_told_when_the_daemon_stops(rig):
    given_up, running = threading.Event(), threading.Event()
    with rig.daemon(), rig.queue.turn(running, lambda: None):
        with (
            pytest.raises(UnavailableError, match="cancel"),
            rig.queue.turn(given_up, given_up.set),
        ):
            pass
        assert not running.is_set()
        rig.queue.stop()
        assert running.is_set()


def test_a_full_queue_refuses_clients_and_not_schedules(store):
    fleet = GatedFleet()
    settings = {"limits": {"queued_sweeps": 1}, "schedules": [NIGHTLY]}
    with in_process(store, fleet, **settings) as daemon, Client(daemon.address) as client:
        client.start_sweep()
        assert fleet.waiting.acquire(timeout=60)
        queued = client.start_sweep()
        with pytest.raises(LimitError, match="queued_sweeps"):
            client.start_sweep()
        assert client.trigger_schedule("nightly").state is State.QUEUED
        client.cancel_sweep(queued.id)
        assert client.start_sweep().state is State.QUEUED


def test_schedules_are_listed_and_triggered_from_afar(store):
    fleet = GatedFleet()
    fleet.gate.set()
    yearly = NIGHTLY | {"cron": "30 2 1 1 *", "timezone": "Asia/Tokyo", "devices": ["nvidia"]}
    with in_process(store, fleet, schedules=[yearly]) as daemon, Client(daemon.address) as client:
        with pytest.raises(NotFoundError, match="did you mean 'nightly'"):
            client.trigger_schedule("nighlty")
        done = samebits("trigger", "nightly", "--wait", "--json", "--server", daemon.address)
        assert (done.status, done.sweep["state"], done.sweep["trigger"]) == (3, "failed", "request")
        eventually(lambda: value(daemon.scrape(), "sweep_failed", schedule="nightly"))

        (listed,) = client.list_schedules()
        assert (listed.last_sweep, listed.request.devices) == (done.sweep["id"], ("nvidia",))
        assert f"{listed.next_at:%m-%d %H:%M}" == "12-31 17:30"
        (printed,) = samebits("schedules", "--json", "--server", daemon.address).schedules
        assert (printed["name"], printed["timezone"]) == ("nightly", "Asia/Tokyo")
