"""A node with one whole card and one in three slices, of which a process sees only the first."""

from dataclasses import replace

import pytest

from samebits import Device, Status
from samebits_daemon.dispatch.device_masks import mask_for
from samebits_daemon.dispatch.node.probing import Prober
from samebits_daemon.messages import BrokenCard, Probed, Result
from tests.dispatch.test_cards import CUDA, Machine

LISTING = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aaaa)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bbbb)
  MIG 3g.20gb     Device  0: (UUID: MIG-1111)
  MIG 2g.10gb     Device  1: (UUID: MIG-2222)
  MIG 2g.10gb     Device  2: (UUID: MIG-3333)"""
CPU = Device(id="", node="n", vendor="cpu", model="", torch="2")
WHOLE = replace(CPU, vendor="nvidia", torch_device="cuda:0", uuid="GPU-aaaa")
SLICE = replace(WHOLE, uuid="MIG-bbbb", partition="2g.10gb")  # with its card's uuid


def inventory(folder, dead="", **variables):
    environment = Machine(folder).nvidia_smi({"-L": LISTING}) | variables

    def ask(interpreter, mask):
        match (environment | mask).get(CUDA):
            case entry if entry == dead:
                found = Probed((CPU,), ())
            case "GPU-aaaa" | "0":
                found = Probed((CPU, WHOLE), ())
            case None:  # torch counts the cards, and CUDA has one slice
                found = Probed((CPU, SLICE), (BrokenCard("nvidia", 1, "invalid device"),))
            case _:
                found = Probed((CPU, SLICE), ())
        return Result(Status.OK, answer=found)

    return Prober("n", environment, {}, ask, folder).inventory()


@pytest.mark.parametrize(
    ("variables", "uuids"),
    [
        ({}, ["GPU-aaaa", "MIG-1111", "MIG-2222", "MIG-3333"]),
        ({CUDA: "1"}, ["MIG-1111", "MIG-2222", "MIG-3333"]),
        ({CUDA: "GPU-b"}, ["MIG-1111", "MIG-2222", "MIG-3333"]),
        ({CUDA: "MIG-3333, MIG-1111,7,0"}, ["MIG-3333", "MIG-1111"]),
        ({CUDA: "0"}, ["GPU-aaaa"]),
    ],
)
def test_each_slice_in_the_nodes_mask_is_a_device_that_its_runner_sees(tmp_path, variables, uuids):
    found = inventory(tmp_path, **variables)
    assert [each.id for each in found.devices[1:]] == [f"nvidia:{uuid}" for uuid in uuids]
    assert [mask_for(each, variables)[CUDA] for each in found.devices[1:]] == uuids
    assert found.unreached == ()


def test_a_slice_that_torch_cannot_see_is_reported(tmp_path):
    found = inventory(tmp_path, dead="MIG-2222")
    assert len(found.devices) == 4
    assert [each.reason for each in found.unreached] == [
        "Node n cannot use its nvidia device MIG-2222: torch does not see it."
    ]
