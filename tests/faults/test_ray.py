"""A real daemon while Ray's nodes and head come and go."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from samebits import Client
from tests.dispatch.jobs import gone
from tests.faults.outages import NEAR, PORT, VICTIMS, once_it_says
from tests.server.daemon import eventually, started

AWAY = {"daemon": "SERVING", "ray": "NOT_SERVING", "up": 0, "nodes": None}
ONE_NODE = {"daemon": "SERVING", "ray": "SERVING", "up": 1, "nodes": 1}


def in_a_namespace():
    reason = "needs unshare, nsenter and ip"
    if all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        command = ["unshare", "--net", *["--map-root-user"] * (os.getuid() != 0)]
        cable = ["ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far"]
        trial = subprocess.run([*command, *cable], capture_output=True, text=True)
        if trial.returncode == 0:
            return command
        reason = f"cannot make a network here: {trial.stderr.strip()}"
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.mark.timeout(900)
@pytest.mark.slow
class TestAUsersCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def seen(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("outages")
        command = [*in_a_namespace(), sys.executable, "-m", "tests.faults.outages", folder]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
        assert done.returncode == 0, (folder / "daemon.log").read_text()
        (folder / "seen.json").write_bytes(done.stdout)  # for whoever looks into a failure
        return json.loads(done.stdout)

    @pytest.mark.parametrize("when", ["at_start", "headless"])
    def test_without_a_head_the_daemon_serves_and_says_so(self, seen, when):
        assert seen[when]["said"] == AWAY
        assert seen[when]["state"] == "failed"
        assert f"cannot reach Ray at {NEAR}:{PORT}: Connection refused" in seen[when]["error"]

    def test_a_head_that_dies_in_mid_sweep_costs_only_the_open_work(self, seen):
        ended = [["cpu:head", "early", "ok"], ["cpu:head", "late", "ok"]]
        ended += [["cpu:joined", "early", "ok"], ["cpu:joined", "late", "lost"]]
        assert seen["beheaded"] == {"state": "partial", "ended": ended, "findings": []}

    def test_results_outlive_the_head(self, seen):
        assert seen["headless"]["old_sweep"] == "partial"

    def test_a_head_is_joined_unasked_and_so_is_its_successor(self, seen):
        assert seen["joined"] == seen["rejoined"] == ONE_NODE
        assert seen["left_behind"] == []
        assert "lost Ray" in seen["log"]
        assert "Traceback" not in seen["log"]

    @pytest.mark.parametrize("node", VICTIMS)
    def test_a_lost_node_keeps_what_it_did_and_loses_the_rest(self, seen, node):
        ours = {
            each["workload"]: each
            for each in seen["sweep"]["observations"]
            if each["device"] == f"cpu:{node}"
        }
        assert {name: each["status"] for name, each in ours.items()} == {
            "early": "ok",
            "late": "lost",
        }
        assert ours["late"]["reason"].startswith(f"node {node} was lost: ")
        assert ours["late"]["digests"] == []

    def test_the_sweep_ends_partial_with_no_finding(self, seen):
        sweep = seen["sweep"]
        assert (sweep["state"], sweep["findings"]) == ("partial", [])
        assert [sweep["coverage"][name] for name in ("planned", "ok", "lost")] == [8, 5, 3]

    def test_a_node_that_joins_is_left_for_the_next_sweep(self, seen):
        sweep = seen["sweep"]
        assert "cpu:joined" not in {each["device"] for each in sweep["observations"]}
        assert sweep["next"] == ["head", "joined"]


def test_an_embedded_ray_that_dies_is_restarted_unasked_and_leaves_nothing(tmp_path):
    with started(tmp_path) as daemon, Client(daemon.address) as client:
        once_it_says(daemon, **ONE_NODE)
        old = psutil.Process(daemon.process.pid).children(recursive=True)
        (head,) = (process for process in old if process.name() == "gcs_server")
        folder = Path(head.environ()["RAY_TMPDIR"])
        head.kill()
        eventually(lambda: "lost Ray" in daemon.log.read_text())
        once_it_says(daemon, **ONE_NODE)
        assert gone(*(process.pid for process in old))
        assert not folder.exists()
        assert client.list_devices()
