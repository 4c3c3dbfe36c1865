"""GPUs on a real Ray, where they are only numbers. The card itself is simulated."""

from contextlib import closing

import pytest

from samebits import Device, State, Status
from samebits_daemon.dispatch.device_masks import mask_entry
from samebits_daemon.dispatch.ray import gpu_reservation
from samebits_daemon.dispatch.ray.fleet import RayFleet
from samebits_daemon.dispatch.ray.messages import ReserveGpus
from tests import sweeping
from tests.dispatch import jobs
from tests.dispatch.cluster import user_cluster
from tests.runner.devices.command import simulated


@pytest.fixture(scope="module")
def cluster():
    with user_cluster("head", simulated("sound"), num_gpus=2) as cluster:
        yield cluster


@pytest.mark.slow
def test_gpus_are_held_while_a_card_works_and_only_then(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_reservation, "LINGER_SECONDS", 0.1)
    absent = {"next": "/no/such/env"}
    with (
        closing(RayFleet(cluster.address, interpreters=absent)) as first,
        closing(RayFleet(cluster.address, gpu_wait_seconds=1)) as other_job,
    ):
        inventory = first.discover()
        cpu, card = (each for each in inventory.devices if each.node == "head")
        (unreached,) = (each for each in inventory.unreached if each.node == "head")
        assert unreached.reason.endswith("next (/no/such/env): /no/such/env does not exist.")
        other_job.discover()
        node, others_node = first.node(card), other_job.node(card)

        holding = node.start(jobs.deeds(card, tmp_path, "look", "hang"))
        jobs.eventually(lambda: node.poll(holding).results)
        assert jobs.noted(tmp_path, "seen")["environment"]["PYTORCH_DEBUG_XPU_FALLBACK"] == "1"

        refused = jobs.run(others_node, jobs.deeds(card, tmp_path, "fine", "fine"))
        why = "could not be reserved: still in use by other Ray jobs after 1 s"
        assert [(each.status, why in each.reason) for each in refused] == [(Status.LOST, True)] * 2
        (on_cpu,) = jobs.run(others_node, jobs.deeds(cpu, tmp_path, "fine"))
        assert on_cpu.status is Status.OK

        # The first fleet stays connected, so only its release can let the other in.
        node.finish(holding)
        others_node._gpu_wait_seconds = 120
        other_job.discover()
        (later,) = jobs.run(others_node, jobs.deeds(card, tmp_path, "fine"))
        assert later.status is Status.OK, later.reason


NEGATE = """
import samebits, torch

@samebits.workload(inputs=lambda: (torch.ones(2),))
def negate(x):
    return -x
"""


@pytest.mark.slow
def test_a_sweep_skips_only_the_card_that_another_job_holds(cluster, tmp_path):
    (tmp_path / "negate.py").write_text(NEGATE)
    with closing(RayFleet(cluster.address)) as other_job:
        alone = other_job.members()
        cluster.add_node("pair", simulated("sound", "sound"), num_gpus=2)
        (joined,) = other_job.members() - alone
        held = other_job._link.ask(lambda n: ReserveGpus(n, "training", joined, 0.5), 120).answer

        swept = sweeping.sweep(
            tmp_path / "state",
            tmp_path / "negate.py",
            fleet=lambda _: RayFleet(cluster.address, gpu_wait_seconds=3600),
            devices=("sim:pair/*",),
            configs=("default",),
            processes=1,
            gpu_wait_seconds=0,
        )
    number, other = int(held), 1 - int(held)
    assert {each.device: (each.status, each.reason) for each in swept.observations()} == {
        f"sim:pair/{other}": (Status.OK, ""),
        f"sim:pair/{number}": (
            Status.LOST,
            f"sim:{number} of node pair could not be reserved: in use by other Ray jobs",
        ),
    }
    assert (swept.report.sweep.state, swept.report.exit_status()) == (State.PARTIAL, 3)


@pytest.mark.parametrize(
    ("vendor", "environment", "entry"),
    [
        ("nvidia", {}, "1"),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "7,5"}, "5"),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}, "GPU-b"),
        ("amd", {"HIP_VISIBLE_DEVICES": "2,3"}, "3"),
        ("intel", {"ZE_AFFINITY_MASK": "4,6"}, "6"),
    ],
)
def test_a_card_is_named_as_ray_names_its_gpu(vendor, environment, entry):
    card = Device(id="x", node="a", vendor=vendor, model="", torch="", torch_device="cuda:1")
    assert mask_entry(card, environment) == entry
