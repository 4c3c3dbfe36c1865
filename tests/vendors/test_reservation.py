"""GPUs on a real Ray, where they are only numbers. The card itself is simulated."""

from contextlib import closing

import pytest

from samebits import Status
from samebits_daemon.dispatch import ray_reservation
from samebits_daemon.dispatch.ray_fleet import RayFleet
from tests.dispatch import jobs
from tests.dispatch.cluster import user_cluster
from tests.vendors.command import simulated


@pytest.fixture(scope="module")
def cluster():
    with user_cluster("head", simulated("sound"), num_gpus=2) as cluster:
        yield cluster


def test_gpus_are_held_while_a_card_works_and_only_then(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(ray_reservation, "LINGER_SECONDS", 0.1)
    absent = {"next": "/no/such/env"}
    with (
        closing(RayFleet(cluster.address, interpreters=absent)) as first,
        closing(RayFleet(cluster.address, gpu_wait_seconds=1)) as other_job,
    ):
        inventory = first.discover()
        cpu, card = (each for each in inventory.devices if each.vendor in ("cpu", "sim"))
        (unreached,) = (each for each in inventory.unreached if each.interpreter)
        assert unreached.reason.endswith("next (/no/such/env): /no/such/env does not exist.")
        other_job.discover()
        node, others_node = first.node(card), other_job.node(card)

        holding = node.start(jobs.deeds(card, tmp_path, "look", "hang"))
        jobs.eventually(lambda: node.poll(holding).results)
        assert jobs.noted(tmp_path, "seen")["environment"]["PYTORCH_DEBUG_XPU_FALLBACK"] == "1"

        refused = jobs.run(others_node, jobs.deeds(card, tmp_path, "fine", "fine"))
        why = "could not be reserved: other Ray jobs still held some after 1 s"
        assert [(each.status, why in each.reason) for each in refused] == [(Status.LOST, True)] * 2
        (on_cpu,) = jobs.run(others_node, jobs.deeds(cpu, tmp_path, "fine"))
        assert on_cpu.status is Status.OK

        # The first fleet stays connected, so only its release can let the other in.
        node.finish(holding)
        others_node._reservation._wait_seconds = 120
        other_job.discover()
        (later,) = jobs.run(others_node, jobs.deeds(card, tmp_path, "fine"))
        assert later.status is Status.OK, later.reason
