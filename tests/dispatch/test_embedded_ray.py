import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from samebits_daemon.dispatch.fleet import NodeLostError
from samebits_daemon.dispatch.process.scratch import group_members
from samebits_daemon.dispatch.ray import node
from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from samebits_daemon.dispatch.tensor_transfer import TensorTransfer
from samebits_daemon.messages import Job
from samebits_daemon.model.flags import values
from samebits_daemon.tensors.blob_store import BlobStore
from tests.dispatch import jobs

ROOT = Path(__file__).parents[2]


def cpus(inventory):
    return [device for device in inventory.devices if device.vendor == "cpu"]


def driver_of(owner):
    (driver,) = (p for p in psutil.Process(owner).children() if "ray.driver" in str(p.cmdline()))
    return driver


@pytest.mark.slow
class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def fleet(cls):
        older = ExtraNode("older", values.environment({"cpu_isa": "default"}))
        with pytest.MonkeyPatch.context() as patch, closing(RayFleet(None, [older])) as fleet:
            patch.setenv("NODE_NAME", "first")
            patch.setenv("RAY_ADDRESS", "127.0.0.1:1")
            fleet.devices = cpus(fleet.discover())
            yield fleet

    def test_both_are_covered_and_are_not_peers(self, fleet, tmp_path):
        first, older = fleet.devices
        assert (first.node, older.node) == ("first", "older")
        assert first.peer_group != older.peer_group
        here, there = jobs.freeze_and_observe(fleet, fleet.devices, tmp_path)
        assert here == there != []

    def test_a_list_of_tasks_reaches_both_through_the_object_store(
        self, fleet, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(node, "_SHARED_FROM_BYTES", 0)
        here, there = jobs.freeze_and_observe(fleet, fleet.devices, tmp_path)
        assert here == there != []
        assert fleet._link._shared

    def test_a_runner_sees_nothing_of_ray(self, fleet, tmp_path):
        device = fleet.devices[1]
        jobs.run(fleet.node(device), jobs.deeds(device, tmp_path, "look"))
        seen = jobs.noted(tmp_path, "seen")
        assert seen["environment"].get("HOME") == os.environ.get("HOME")
        assert seen["environment"]["ATEN_CPU_CAPABILITY"] == "default"
        assert not [name for name in seen["environment"] if name.startswith("RAY_")]
        assert seen["cwd"] == str(Path.cwd())

    def test_large_tensors_reach_both_nodes_and_pass_the_driver_once(self, fleet, tmp_path):
        store, back = BlobStore(tmp_path / "store"), BlobStore(tmp_path / "back")
        sizes = [5, 300 << 20, 1 << 20]  # more than the object store holds
        digests = [store.put(np.random.default_rng(size).bytes(size)) for size in sizes]
        transfer, driver = TensorTransfer(store), driver_of(os.getpid())
        for device in fleet.devices:
            node, before = fleet.node(device), driver.io_counters().read_chars
            transfer.deliver(device.node, node, digests)
            assert node.missing(digests) == []
            read = (driver.io_counters().read_chars - before) / sum(sizes)
            assert round(read, 1) == (device is fleet.devices[0])
        job_id = node.start(Job(device, {}, (), (), 1))
        TensorTransfer(back).collect(node, job_id, digests)
        assert all(map(back.is_whole, digests))
        with pytest.raises(NodeLostError, match="is missing"):
            node.get(job_id, ["0" * 32])
        node.finish(job_id)

    def test_lost_agents_are_replaced_while_a_job_runs_on(self, fleet, tmp_path, monkeypatch):
        first, older = fleet.devices
        steady, shaky = fleet.node(first), fleet.node(older)
        running = steady.start(jobs.deeds(first, tmp_path, "hang"))
        jobs.noted(tmp_path, "hanging")
        jobs.run(shaky, jobs.deeds(older, tmp_path, "look"))
        agent = jobs.noted(tmp_path, "seen")["agent"]
        os.kill(agent, signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(node, "CALL_SECONDS", 1)
            patch.setattr(node, "PING_SECONDS", 0.1)
            with pytest.raises(NodeLostError, match="node older was lost: no answer in 1 s"):
                shaky.put([b"a transfer alone would be given minutes"])
        jobs.eventually(lambda: jobs.gone(agent))
        assert cpus(fleet.discover()) == fleet.devices
        assert fleet.node(older).missing(["ab"]) == ["ab"]
        assert not steady.poll(running).done
        steady.finish(running)

    def test_an_extra_node_that_dies_is_started_again(self, fleet):
        raylets = [p for p in driver_of(os.getpid()).children() if p.name() == "raylet"]
        (raylet,) = (p for p in raylets if "--head" not in p.cmdline())
        (agent,) = (p for p in raylet.children() if "SamebitsAgent" in str(p.cmdline()))
        raylet.kill()
        jobs.eventually(lambda: jobs.gone(agent.pid))
        # Its parent cannot see that it died until its last thread has gone.
        jobs.eventually(lambda: jobs.gone(raylet.pid) and raylet.num_threads() == 1)
        inventory = fleet.discover()
        assert cpus(inventory) == fleet.devices, inventory.unreached

    def test_a_killed_driver_fails_calls_and_is_replaced(self, fleet, tmp_path):
        device = fleet.devices[0]
        node = fleet.node(device)
        job_id = node.start(jobs.deeds(device, tmp_path, "hang"))
        hanging = jobs.noted(tmp_path, "hanging")
        driver = driver_of(os.getpid())
        folder = Path(driver.environ()["RAY_TMPDIR"])
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(jobs.collect, node, job_id)
            driver.kill()
            with pytest.raises(NodeLostError, match="the Ray driver was killed by SIGKILL"):
                waiting.result()
        jobs.eventually(lambda: not group_members({driver.pid}) and not folder.exists(), 30)
        assert jobs.gone(*hanging)
        fleet.connect()

    def test_a_head_that_dies_is_replaced(self, fleet):
        (head,) = (p for p in driver_of(os.getpid()).children() if p.name() == "gcs_server")
        head.kill()
        jobs.eventually(lambda: jobs.gone(head.pid))
        assert cpus(fleet.discover()) == fleet.devices


OWNER = """
import os, pathlib, sys
from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from tests.dispatch import jobs

folder, ending = pathlib.Path(sys.argv[1]), sys.argv[2]
fleet = RayFleet(extra_nodes=[ExtraNode("second", {})] * (ending == "traced"))
devices = fleet.discover().devices
if ending == "traced":
    print(len(jobs.freeze_and_observe(fleet, devices[-1:], folder)), "ran")
else:
    fleet.node(devices[0]).start(jobs.deeds(devices[0], folder, "hang"))
    input()
fleet.close()
assert "ray" not in sys.modules
"""


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_nothing_is_left_behind(ending, tmp_path):
    mark = uuid.uuid4().hex
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path, ending],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=ROOT,
        env=os.environ | {"TEST_MARK": mark},
        process_group=0,
    ) as owner:
        hanging = jobs.noted(tmp_path, "hanging")
        driver = driver_of(owner.pid)
        folder = Path(driver.environ()["RAY_TMPDIR"])
        everyone = jobs.marked(mark)
        assert everyone >= {driver.pid, *hanging}
        assert group_members({owner.pid}) == [owner.pid]  # a terminal's Ctrl-C goes to this group
        if ending == "kill":
            owner.kill()
            jobs.eventually(lambda: jobs.gone(*everyone), 30)
        else:
            assert owner.communicate(b"\n")[0] == b""
            assert owner.returncode == 0
    assert jobs.gone(*everyone)
    assert not jobs.marked(mark)
    assert not folder.exists()


def isolation():
    """The command that runs another, traced, in a network namespace that holds only loopback."""
    reason = "needs unshare, ip and strace"
    if all(map(shutil.which, ("unshare", "ip", "strace"))):
        unshare = ["unshare", "--net", *["--map-root-user"] * (os.getuid() != 0)]
        command = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        command += ["strace", "-f", "-qq", "--seccomp-bpf", "-s", "0", "-e", "signal=none"]
        command += ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
        trial = subprocess.run([*command, "true"], capture_output=True, text=True)
        if trial.returncode == 0:
            return command
        reason = f"cannot trace in a network namespace here: {trial.stderr.strip()}"
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def test_embedded_ray_uses_only_loopback(tmp_path):
    trace = tmp_path / "trace"
    command = [*isolation(), "-o", trace, sys.executable, "-c", OWNER, tmp_path, "traced"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert (done.returncode, done.stdout) == (0, "1 ran\n"), done.stderr
    lines = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert sum(" connect(" in line for line in lines) > 10
    assert sum(" bind(" in line for line in lines) > 5

    def stays(line):
        (text,) = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', line)
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    # Port 53 would be a name looked up through a resolver on this machine.
    assert [line for line in lines if not stays(line) or "htons(53)" in line] == []
