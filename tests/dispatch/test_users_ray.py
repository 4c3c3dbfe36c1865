import os
import signal
import socket
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Device
from samebits_daemon.dispatch.fleet import Inventory, NodeLostError
from samebits_daemon.dispatch.ray import driver_link
from samebits_daemon.dispatch.ray.fleet import RayFleet
from samebits_daemon.dispatch.ray.settings import parse_address, quiet_environment
from tests.dispatch import jobs
from tests.dispatch.cluster import user_cluster


@pytest.fixture(scope="module")
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("node")


@pytest.fixture(scope="module")
def cluster(temporary):
    with user_cluster("head", {"OF_THE_NODE": "kept", "TMPDIR": str(temporary)}) as cluster:
        yield cluster


def test_a_cluster_is_joined_and_left_as_it_was(cluster, temporary, tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_DAEMON", "not passed on")
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    with closing(RayFleet("auto")) as fleet:
        device = fleet.discover().devices[0]
        fleet.node(device).start(jobs.deeds(device, tmp_path, "look", "hang"))
        hanging = jobs.noted(tmp_path, "hanging")
        assert list(temporary.glob("samebits*"))
    seen = jobs.noted(tmp_path, "seen")
    assert (device.node, seen["environment"]["OF_THE_NODE"]) == ("head", "kept")
    rays = {"RAY_AUTH_TOKEN", "LD_PRELOAD", "PYTHONBREAKPOINT", "RAYON_NUM_THREADS"}
    assert not ({"OF_THE_DAEMON"} | rays - os.environ.keys()) & seen["environment"].keys()
    assert "RAY_AUTH_TOKEN" not in seen["environment"]
    jobs.eventually(lambda: jobs.gone(seen["agent"], *hanging))
    jobs.eventually(lambda: not list(temporary.glob("samebits*")))


def test_a_killed_agent_is_a_lost_node(cluster, temporary, tmp_path):
    with closing(RayFleet(cluster.address)) as fleet:
        device = fleet.discover().devices[0]
        node = fleet.node(device)
        job_id = node.start(jobs.deeds(device, tmp_path, "look", "hang"))
        hanging = jobs.noted(tmp_path, "hanging")
        os.kill(jobs.noted(tmp_path, "seen")["agent"], signal.SIGKILL)
        with pytest.raises(NodeLostError, match="node head was lost"):
            jobs.collect(node, job_id)
        jobs.eventually(lambda: jobs.gone(*hanging) and not list(temporary.glob("samebits*")))


def test_a_wrong_token_is_named(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    with closing(RayFleet(cluster.address)) as fleet, pytest.raises(UnavailableError, match="oken"):
        fleet.connect()


@pytest.mark.slow
def test_nodes_that_join_clash_lack_samebits_and_die(cluster, tmp_path):
    bare, newer = tmp_path / "bare", tmp_path / "newer/samebits-99.0.dist-info"
    bare.mkdir()
    (bare / "samebits_daemon.py").write_text("raise ModuleNotFoundError('no samebits_daemon')")
    newer.mkdir(parents=True)
    (newer / "METADATA").write_text("Name: samebits\nVersion: 99.0\n")
    with closing(RayFleet(cluster.address)) as fleet:
        fleet.connect()
        raylet = cluster.add_node("head")
        cluster.add_node("bare", {"PYTHONPATH": str(bare)})
        cluster.add_node("newer", {"PYTHONPATH": str(newer.parent)})
        inventory = fleet.discover()
        cpus = [device for device in inventory.devices if device.vendor == "cpu"]
        assert [device.node for device in cpus] == ["head", "head-2"]
        assert "Set NODE_NAME" in inventory.notes[0]
        reasons = {entry.node: entry.reason for entry in inventory.unreached if not entry.vendor}
        assert reasons.keys() == {"bare", "newer"}
        assert "samebits[runner] is not installed" in reasons["bare"]
        assert "it has samebits 99.0" in reasons["newer"]

        node = fleet.node(cpus[1])
        job_id = node.start(jobs.deeds(cpus[1], tmp_path, "hang"))
        hanging = jobs.noted(tmp_path, "hanging")
        os.kill(raylet, signal.SIGKILL)
        with pytest.raises(NodeLostError, match="node head-2 was lost"):
            jobs.collect(node, job_id)
        jobs.eventually(lambda: jobs.gone(*hanging))
        assert fleet.node(cpus[0]).missing(["ab"]) == ["ab"]


def test_a_port_that_is_not_rays(monkeypatch):
    monkeypatch.setattr(driver_link, "_REACH_SECONDS", 0.5)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with closing(RayFleet(address)) as fleet:
            with pytest.raises(UnavailableError, match=f"{address}: Connection refused"):
                fleet.discover()
            listener.listen()
            with pytest.raises(UnavailableError, match="does not answer as Ray does"):
                fleet.connect()


def test_a_card_is_covered_once_on_one_machine_and_told_from_its_twin_on_another():
    card = Device(id="nvidia:GPU-1", node="a", vendor="nvidia", model="", torch="", uuid="GPU-1")
    fleet = RayFleet()
    nodes = [SimpleNamespace(name=name, machine=on) for name, on in ("a1", "b1", "c2")]
    probed = [(node, Inventory(devices=(replace(card, node=node.name),))) for node in nodes]
    devices = fleet._merge(probed, []).devices
    assert [device.id for device in devices] == ["nvidia:GPU-1", "nvidia:c/GPU-1"]
    assert [fleet.node(device).name for device in devices] == ["a", "c"]


@pytest.mark.parametrize(
    "address", ["", "host", ":6379", "host:port", "host:99999", "http://host:8265", "a..b:1"]
)
def test_a_malformed_address(address):
    with pytest.raises(InvalidRequestError, match="is not a Ray address"):
        RayFleet(address)


def test_a_users_settings_are_kept(tmp_path):
    theirs = {"HOME": "/home/u", "RAY_AUTH_TOKEN": "theirs", "RAY_USAGE_STATS_ENABLED": "1"}
    far, near = (
        quiet_environment(theirs, tmp_path, parse_address(text))
        for text in ("ray://head.example:10001", "[::1]:6379")
    )
    assert far.items() >= (theirs | {"RAY_USAGE_STATS_ENABLED": "0"}).items()
    assert near == far | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} != far
