"""A daemon that is killed or stopped in mid-sweep, and the one that follows it."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from samebits import AsyncClient, Client, State, SweepRequest, UnavailableError
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import RESUMED, run_sweep
from samebits_daemon.sweep.execution import resume
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning import discovery
from samebits_daemon.sweep.planning.requests import make_plan
from tests.dispatch.jobs import gone
from tests.faults.accounting import accounted, recorded
from tests.faults.daemons import ROOT, TWO_CONFIGS, Steered, child, ended
from tests.server.daemon import SAMEBITS, eventually, in_process

STEPS = """
import pathlib, time, samebits, torch

folder = pathlib.Path({folder!r})

def declare(name):
    @samebits.workload(inputs=lambda: (torch.arange(4.0),), name=name)
    def step(x):
        if not torch.are_deterministic_algorithms_enabled():  # as for trials and references
            with (folder / "calls").open("a") as calls:
                print(name, file=calls)
            while name == "second" and (folder / "hold").exists():
                time.sleep(0.05)
        return x + 1

for name in ("first", "second", "third"):
    declare(name)
"""
PATIENT = {"reconnect_seconds": 600}


@pytest.fixture
def daemon(tmp_path):
    with child(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with Client(daemon.address, **PATIENT) as client:
        yield client


def test_real_runners_go_on_after_kill_9_and_every_watcher_follows(daemon, client, tmp_path):
    async def watch_awaiting(seen):
        async with AsyncClient(daemon.address, **PATIENT) as other:
            async for change in other.watch_sweep("latest"):
                seen.append(change)

    (tmp_path / "steps.py").write_text(STEPS.format(folder=str(tmp_path)))
    (tmp_path / "hold").touch()
    settings = {"suites": [str(tmp_path / "steps.py")]}
    daemon.start(settings, real=True)
    options = ["--config=default", "--repeats=1", "--processes=1", "--device=cpu", "--json"]
    run = daemon.spawn(*SAMEBITS, "run", "steps", "--server", daemon.address, *options)
    blocking, awaited = [], []
    try:
        (sweep,) = eventually(lambda: list(client.list_sweeps()))
        watchers = ThreadPoolExecutor()
        watches = [
            watchers.submit(lambda: [blocking.append(s) for s in client.watch_sweep(sweep.id)]),
            watchers.submit(asyncio.run, watch_awaiting(awaited)),
        ]
        earlier = eventually(lambda: blocking and awaited and recorded(client, sweep.id), 400)
        eventually(lambda: "second" in (tmp_path / "calls").read_text())
        queued = client.start_sweep("steps", match="nothing")
        children = psutil.Process(daemon.process.pid).children(recursive=True)

        daemon.end()
        eventually(lambda: gone(*(each.pid for each in children)))
        status, shown, _ = daemon.command("show", sweep.id, "--json")
        assert (status, json.loads(shown)["sweep"]["state"]) == (3, "running")
        daemon.release()
        daemon.start(settings, real=True)
        result, errors = run.communicate()
    finally:
        run.kill()

    assert (run.returncode, json.loads(result)["sweep"]["id"]) == (0, sweep.id), errors
    assert "trying again for up to 120 s" in errors
    assert (tmp_path / "calls").read_text().split() == ["first", "second", "second", "third"]
    for watch, seen in zip(watches, (blocking, awaited), strict=True):
        watch.result()
        revisions = [each.revision for each in seen]
        assert revisions == sorted(set(revisions))
        assert (seen[-1].id, seen[-1].state, seen[-1].notes) == (sweep.id, "complete", (RESUMED,))
    assert len(accounted(client, sweep.id, earlier)) == 3
    assert "unknown workload 'nothing'" in ended(client, queued).error


def test_a_kill_at_any_write_changes_no_finding_suspect_or_newness(tmp_path):
    command = [sys.executable, "-m", "tests.faults.every_write", tmp_path]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    outcomes = [json.loads(line) for line in printed.splitlines()]
    assert {each.pop("phase") for each in outcomes} >= {"probing", "running", "judging"}
    *killed, undisturbed = outcomes
    assert undisturbed["suspects"] == [["cpu:b", "w1"]]
    assert "No longer suspect: cpu:c." in undisturbed["notes"]
    assert ["suspect_device", "w1", ["cpu:b"], True] in [f[:4] for f in undisturbed["findings"]]
    for each in killed:
        assert each == undisturbed


def test_a_device_that_went_or_changed_loses_the_rest_and_a_new_one_waits(daemon, client):
    daemon.start()
    sweep = daemon.held_sweep(client)
    earlier, devices = recorded(client, sweep.id), client.list_devices(sweep.id)
    eventually(lambda: len(daemon.ran()) == 6)
    assert daemon.end(signal.SIGTERM) == 0
    with Store(daemon.home) as store:
        assert store.sweeps.get_sweep(sweep.id).state is State.QUEUED
        assert recorded(store, sweep.id) == earlier

    daemon.release()
    daemon.start(nodes="bcd", torch={"b": "3"})
    assert ended(client, sweep).state is State.PARTIAL
    later = [o for key, o in accounted(client, sweep.id, earlier).items() if key not in earlier]
    assert {(each.device, each.status, each.reason) for each in later} == {
        ("cpu:a", "lost", "cpu:a was gone when the sweep was resumed"),
        ("cpu:b", "lost", "cpu:b had changed when the sweep was resumed (torch)"),
        ("cpu:c", "ok", ""),
    }
    assert daemon.ran()[6:] == ["c deterministic"]
    assert (client.list_devices(sweep.id), list(client.list_findings(sweep.id))) == (devices, [])


def test_a_sweep_can_be_cancelled_while_its_daemon_is_down(daemon, client):
    daemon.start()
    sweep, queued = daemon.held_sweep(client), client.start_sweep()
    earlier = recorded(client, sweep.id)
    daemon.end()
    assert daemon.command("cancel", sweep.id)[0] == 0
    states = [each["state"] for each in json.loads(daemon.command("sweeps", "--json")[1])["sweeps"]]
    assert states == ["queued", "cancelled"]
    with Store(daemon.home) as store:
        assert len(accounted(store, sweep.id, earlier)) == 12
        assert store.sweeps.get_sweep(queued.id).state is State.QUEUED


def test_a_sweep_that_kills_its_daemon_is_given_up(daemon, client, tmp_path):
    (tmp_path / "lethal").touch()
    with Store(daemon.home) as store:
        sweep = submit(store, replace(make_plan(SweepRequest(), store), resumable=True))
    for _ in range(3):
        daemon.start()
        assert daemon.process.wait(300) == -signal.SIGKILL
    daemon.start()
    assert "cut off 3 times in a row" in ended(client, sweep).error
    assert {each.status for each in accounted(client, sweep.id).values()} == {"lost"}
    (tmp_path / "lethal").unlink()
    assert client.sweep().sweep.state is State.COMPLETE


def test_a_watch_gives_up_in_the_end(daemon):
    daemon.start()
    with Client(daemon.address, reconnect_seconds=0.3) as client:
        watch = client.watch_sweep(daemon.held_sweep(client).id)
        next(watch)
        daemon.end()
        with pytest.raises(UnavailableError, match=r"gave up after 0\.3 s"):
            list(watch)


@pytest.fixture
def suspended(tmp_path):
    """A store, and the id of a sweep that a daemon left before its first observation."""
    suspend = threading.Event()
    with Store(tmp_path / "home") as store:
        plan = replace(make_plan(SweepRequest(**TWO_CONFIGS), store), resumable=True)
        sweep = run_sweep(
            store,
            Steered(store, tmp_path),
            submit(store, plan).id,
            suspend=suspend,
            on_change=lambda sweep: sweep.phase == "running" and suspend.set(),
        )
        assert (sweep.state, sweep.coverage.planned) == (State.QUEUED, 12)
        store.sweeps.abandon([sweep.id])
        yield store, sweep


def test_a_cluster_gets_a_moment_to_come_back(suspended, tmp_path, monkeypatch):
    class Waking(Steered):
        def discover(self):
            if not (nodes := next(comebacks)):
                raise UnavailableError("no head yet")
            self.nodes = nodes
            return super().discover()

    store, sweep = suspended
    comebacks = iter(["", "a", "ab", "abc"])
    monkeypatch.setattr(discovery, "_PROBE_AGAIN_SECONDS", 0)
    # The address only marks the cluster as the user's: this fleet contacts nothing.
    ray = {"address": "127.0.0.1:1", "settle_seconds": 600}
    with in_process(store, Waking(store, tmp_path), ray=ray):
        eventually(lambda: store.sweeps.get_sweep(sweep.id).state.finished)
    assert store.sweeps.get_sweep(sweep.id).coverage.ok == 12


def test_the_wait_for_a_cluster_ends(suspended, tmp_path):
    store, sweep = suspended
    fleet = Steered(store, tmp_path, nodes="ab")
    ran = run_sweep(store, fleet, sweep.id, wait_for_devices_until=time.monotonic() + 0.2).coverage
    assert (ran.ok, ran.lost) == (8, 4)


def test_another_release_does_not_finish_a_sweep(suspended, tmp_path, monkeypatch):
    store, sweep = suspended
    monkeypatch.setattr(resume, "version", lambda: "99")
    assert "so 99 cannot finish it" in run_sweep(store, Steered(store, tmp_path), sweep.id).error
    assert len(accounted(store, sweep.id)) == 12
