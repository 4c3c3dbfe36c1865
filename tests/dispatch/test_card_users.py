"""Cards that other processes use, on made-up drivers and copies of /proc and /sys."""

import os
import shutil
import subprocess
from dataclasses import replace

import psutil
import pytest

from samebits import Inventory, Status, SweepRequest, UnavailableError
from samebits_daemon.dispatch.node import nvidia_smi
from samebits_daemon.dispatch.node.card_users import with_users
from samebits_daemon.dispatch.node.probing import Prober
from samebits_daemon.dispatch.process.interpreters import OWN_COMMAND, bootstrap_command
from samebits_daemon.messages import Probed, Result
from samebits_daemon.sweep.execution.resume import gone_or_changed
from samebits_daemon.sweep.planning.device_selection import select
from tests.dispatch.test_cards import NVIDIA, Machine, device

ME, PARENT, JOB = os.getpid(), 5_000_001, 5_000_002
ADDRESSES = ["0000:17:00.0", "0000:2a:00.0"]


class Node(Machine):
    def __init__(self, root):
        super().__init__(root)
        for address in ADDRESSES:
            self.plug(address, NVIDIA, "nvidia")
        self.process(PARENT, 1)
        self.process(ME, PARENT)
        self.process(JOB, 1)
        (root / "proc/self/ns").mkdir(parents=True)
        (root / "proc/self/ns/pid").symlink_to("pid:[4026531836]")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def process(self, pid, parent, command=("python", "train.py"), maps="/lib/libc.so"):
        self.write(f"proc/{pid}/stat", f"{pid} (a) b) S {parent} 1 1")
        self.write(f"proc/{pid}/comm", "python\n")
        self.write(f"proc/{pid}/cmdline", "".join(f"{word}\0" for word in command))
        self.write(f"proc/{pid}/maps", f"200000-400000 rw-s 0 00:05 9   {maps}\n")

    def into_container(self):
        (self.root / "proc/self/ns/pid").unlink()
        (self.root / "proc/self/ns/pid").symlink_to("pid:[4026532201]")

    def users(self, vendor, **environment):
        cards = [device(vendor, pci_address=address) for address in ADDRESSES]
        return [card.used_by for card in with_users(cards, environment, self.root)]

    def nvidia(self, *processes, more=0, display="Disabled", **environment):
        """Who uses the second card, if it has these pids with their MiB, and `more` MiB."""
        used = more + sum(mib for _, mib in processes if isinstance(mib, int))
        answers = {
            "--query-compute-apps": "\n".join(f"00000000:2A:00.0, {p}, {m}" for p, m in processes),
            "--query-gpu": f"00000000:17:00.0, 4, Disabled\n00000000:2A:00.0, {used}, {display}",
        }
        first, second = self.users("nvidia", **self.nvidia_smi(answers), **environment)
        assert first == ""
        return second


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_job_on_an_nvidia_card(node):
    assert node.nvidia() == ""
    assert node.nvidia((JOB, 71680)) == f"python (pid {JOB}, 70 GiB)"
    assert node.nvidia((JOB, "[N/A]"), more=9000) == f"python (pid {JOB})"


def test_a_monitor_the_driver_and_a_desktop_are_no_jobs(node):
    assert node.nvidia((JOB, 30), more=900) == ""
    assert node.nvidia(more=3000, display="Enabled") == ""


def test_the_caller_and_its_children_do_not_count(node):
    node.process(JOB, ME)
    assert node.nvidia((ME, 4000), (JOB, 4000)) == ""


@pytest.mark.parametrize("command", [OWN_COMMAND, bootstrap_command("/opt/next")])
def test_the_runner_of_another_sweep_does_not_count(node, command):
    node.process(JOB, 1, [*command, "5"])
    assert node.nvidia((JOB, 4000)) == ""


def test_a_sibling_counts_unless_it_is_a_worker_of_the_same_test_run(node):
    node.process(JOB, PARENT)
    assert node.nvidia((JOB, 4000))
    assert not node.nvidia((JOB, 4000), PYTEST_XDIST_WORKER="gw0")


@pytest.mark.parametrize(("resources", "counts"), [("CPU,4,GPU,2", False), ("CPU,4", True)])
def test_a_ray_job_is_left_to_the_reservation_if_ray_counts_gpus(node, resources, counts):
    node.process(PARENT, 1, ["raylet", f"--static_resource_list=node:10.0.0.1,1.0,{resources}"])
    node.process(JOB, PARENT)
    assert bool(node.nvidia((JOB, 4000))) == counts


def test_a_container_sees_the_hosts_pids_or_only_memory(node):
    node.into_container()
    assert node.nvidia((77, 4096)) == "a process (pid 77, 4 GiB)"
    assert node.nvidia(more=4096) == "a process (4 GiB)"
    node.process(ME, PARENT, maps="/dev/nvidia2")  # so one of them is the caller
    assert node.nvidia((77, 4096)) == node.nvidia(more=4096) == ""
    assert node.nvidia((77, 4096), (78, 4096))
    assert node.nvidia((ME, 4096), more=4096)


def test_on_the_host_the_caller_excuses_nobody_else(node):
    node.process(ME, PARENT, maps="/dev/nvidia2")
    assert node.nvidia((JOB, 4096))


def test_a_probe_tells_real_processes_apart(node):
    cards = [device("nvidia", pci_address=address) for address in ADDRESSES]
    answer = Result(Status.OK, answer=Probed(tuple(cards), ()))
    shutil.rmtree(node.root / "proc")
    (node.root / "proc").symlink_to("/proc")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        listing = f"{ADDRESSES[0]}, {child.pid}, 512\n{ADDRESSES[1]}, {os.getppid()}, 512"
        environment = node.nvidia_smi({"--query-compute-apps": listing})
        found = Prober("n", environment, {}, lambda *_: answer, node.root).inventory()
    parent = f"{psutil.Process().parent().name()[:15]} (pid {os.getppid()}, 512 MiB)"
    assert [card.used_by for card in found.devices] == ["", parent]


def test_a_driver_that_hangs_does_not_stop_the_probe(node, monkeypatch):
    monkeypatch.setattr(nvidia_smi, "_SECONDS", 0.05)
    environment = node.nvidia_smi({})
    node.write("nvidia-smi", "#!/bin/sh\nexec /bin/sleep 1000\n")
    assert node.users("nvidia", **environment) == ["", ""]


def test_a_job_on_an_amd_card(node):
    kfd = "sys/class/kfd/kfd"
    for number, (bus, size) in enumerate({0: 0, 0x17: 4096, 0x2A: 2 << 30}.items()):
        node.write(f"{kfd}/topology/nodes/{number}/gpu_id", f"{bus}\n")
        node.write(f"{kfd}/topology/nodes/{number}/properties", f"location_id {bus << 8}\ndomain 0")
        node.write(f"{kfd}/proc/{JOB}/vram_{bus}", f"{size}\n")
        node.write(f"{kfd}/proc/{ME}/vram_{bus}", f"{1 << 30}\n")
    assert node.users("amd") == ["", f"python (pid {JOB}, 2 GiB)"]


@pytest.mark.parametrize("counter", ["drm-cycles-ccs", "drm-engine-compute"])
def test_a_job_on_an_intel_card(node, counter):
    (node.root / f"proc/{JOB}/fd").mkdir()
    for number, address in enumerate(ADDRESSES):
        (node.root / f"proc/{JOB}/fd/{number}").symlink_to(f"/dev/dri/renderD{128 + number}")
        node.write(f"proc/{JOB}/fdinfo/{number}", f"drm-pdev:\t{address}\n{counter}:\t{number}\n")
    assert node.users("intel") == ["", f"python (pid {JOB})"]


CPU, CARD = device("cpu"), device("nvidia", torch_device="cuda:0", used_by="python (pid 7)")
FLEET = Inventory(devices=(CPU, CARD))


def test_a_sweep_leaves_a_busy_card_alone_and_says_so():
    chosen = select(FLEET, SweepRequest(), "")
    assert chosen.devices == (CPU,)
    assert chosen.problems == (
        "nvidia on n is in use by python (pid 7), so it was not swept. "
        "To sweep it anyway, use --share-gpus.",
    )
    assert select(FLEET, SweepRequest(devices=("cpu",)), "").problems == ()
    shared = select(FLEET, SweepRequest(share_gpus=True), "")
    assert (shared.devices, shared.problems) == ((CPU, CARD), ())


@pytest.mark.parametrize("asked", [{"devices": ("nvidia",)}, {"reference_device": "nvidia"}])
def test_a_sweep_that_needs_the_busy_card_cannot_run(asked):
    with pytest.raises(UnavailableError, match="in use by python"):
        select(FLEET, SweepRequest(**asked), "")


def test_a_resumed_sweep_gives_up_a_card_that_was_taken_meanwhile():
    recorded = [CPU, replace(CARD, used_by="")]
    ((_, why),) = gone_or_changed(recorded, FLEET, share_gpus=False)
    assert "was in use by python" in why
    assert list(gone_or_changed(recorded, FLEET, share_gpus=True)) == []
