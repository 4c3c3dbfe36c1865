"""From finding to fix, and watching a fleet, through a daemon: its server, with real runners."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from samebits import Client, InvalidRequestError, Kind, NotFoundError, State
from samebits_daemon.cli import main
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.store import Store
from tests.client.test_clients import Awaited
from tests.server.daemon import in_process

pytestmark = pytest.mark.slow

# Its inputs are more than one piece of a reproducer's stream.
WORKLOAD = """
import samebits, torch

def inputs():
    return torch.zeros(100), torch.randint(100, (2_000_000,)), torch.randn(2_000_000)

@samebits.workload(inputs=inputs)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    (home / "race.py").write_text(WORKLOAD)
    with (
        Store(home) as store,
        in_process(store, LocalFleet(store.tensors), suites=[home / "race.py"]) as daemon,
        Client(daemon.address) as client,
    ):
        report = client.sweep("race", configs="default", processes=1, repeats=10)
        yield daemon, report.sweep.id, *report.findings


@pytest.fixture
def awaited(served):
    client = Awaited(served[0].address)
    yield client
    client.close()
    client._runner.close()


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, served):
    if request.param == "asyncio":
        yield request.getfixturevalue("awaited")
    else:
        with Client(served[0].address) as blocking:
            yield blocking


def test_explain(served, capsys):
    daemon, _, race = served
    assert main(["explain", race.id[:8], "--server", daemon.address, "--json"]) == 0
    said = capsys.readouterr()
    explained = json.loads(said.out)
    assert {"deterministic": True} in [fix["flags"] for fix in explained["fixes"]]
    assert explained["first_op"]["name"] == "aten.index_put"
    assert "probing the devices" in said.err


def test_a_budget_and_the_result_so_far_reach_the_client(served, client):
    shared = []
    found = client.explain_finding(served[2].id, budget_seconds=1e-6, on_partial=shared.append)
    assert (found.partial, found.reproduced) == (True, False)
    assert found.message.startswith("The budget ran out while running accumulate again.")
    assert [(each.partial, each.finding) for each in shared] == [(True, served[2])]


def test_a_reproducer_arrives_whole(served, awaited, tmp_path):
    written = awaited.write_reproducer(served[2].id, tmp_path / "new", shrink=False)
    assert sum((tmp_path / "new" / name).stat().st_size for name in written.files) > 2**21
    shown = subprocess.run([sys.executable, tmp_path / "new/repro.py"], capture_output=True)
    assert (shown.returncode, shown.stderr) == (1, b"")
    with pytest.raises(InvalidRequestError, match="is not empty"):
        awaited.write_reproducer(served[2].id, tmp_path / "new")


def test_tolerances(served, capsys):
    daemon, sweep_id, _ = served
    assert main(["tolerances", sweep_id, "--runs=20", "--server", daemon.address, "--json"]) == 0
    (advised,) = json.loads(capsys.readouterr().out)["tolerances"]
    assert advised["atol"] > 0
    assert advised["fresh_runs"] >= 20


def test_mistakes_come_back_as_errors(served, client):
    with pytest.raises(NotFoundError, match="there is no finding"):
        client.explain_finding("nonsense")
    with pytest.raises(InvalidRequestError, match="margin"):
        client.measure_tolerances(served[1], margin=0.5)
    with pytest.raises(InvalidRequestError, match="unknown schedule 'nightly'"):
        client.pin_baseline(served[1], schedule="nightly")
    with pytest.raises(InvalidRequestError, match="time zone"):
        client.add_waiver("known", datetime(2100, 1, 1), match="a")


def test_a_file_that_the_settings_dropped_is_not_run(served):
    daemon, _, race = served
    listed = daemon.settings()
    daemon.settings.reload(lambda: listed.model_copy(update={"suites": ()}))
    try:
        with (
            Client(daemon.address) as client,
            pytest.raises(InvalidRequestError, match="settings do not name"),
        ):
            client.explain_finding(race.id)
    finally:
        daemon.settings.reload(lambda: listed)


def test_waivers(served, client):
    _, sweep_id, race = served
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    waiver = client.add_waiver("known race", tomorrow, kinds=Kind.NONDETERMINISTIC, match="acc*")
    report = client.get_report(sweep_id)
    assert (report.waivers, report.exit_status("warning")) == ((waiver,), 0)
    assert client.list_waivers() == [waiver] == [client.remove_waiver(waiver.id)]
    assert client.get_report(sweep_id).findings == (race,)
    assert client.list_suspects() == client.list_schedules() == []


def test_baselines(served, awaited):
    sweep_id = served[1]
    pinned = awaited.pin_baseline(sweep_id)
    assert awaited.list_baselines() == [pinned]
    report = awaited.sweep(baseline="adhoc", processes=1, repeats=10)
    assert report.sweep.state is State.COMPLETE
    assert (report.diff.before, report.diff.changed, report.diff.new) == (sweep_id, (), ())
    assert awaited.diff_sweeps(sweep_id, report.sweep.id).compared == report.diff.compared == 1
    assert awaited.unpin_baseline("adhoc") == pinned
