"""Masks and unseen cards, on made-up copies of /sys, /proc and /dev."""

import shlex

import pytest

from samebits.records import Device
from samebits_daemon.dispatch.device_masks import mask_for
from samebits_daemon.dispatch.node.unseen_cards import installed_cards, unseen_cards

NVIDIA, AMD, INTEL = "0x10de", "0x1002", "0x8086"
CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


def device(vendor, torch="2.13.0", **rest):
    return Device(id=vendor, node="n", vendor=vendor, model="m", torch=torch, **rest)


class Machine:
    def __init__(self, root):
        self.root = root
        self.count = 0
        (root / "dev/dri").mkdir(parents=True)

    def plug(self, address, vendor, driver, kind="0x030000", given=True):
        folder = self.root / "sys/bus/pci/devices" / address
        folder.mkdir(parents=True)
        (folder / "vendor").write_text(vendor + "\n")
        (folder / "class").write_text(kind + "\n")
        self.count += 1
        if not driver:
            return
        (folder / "driver").symlink_to(f"../../drivers/{driver}")
        if driver == "nvidia":
            facts = self.root / "proc/driver/nvidia/gpus" / address
            facts.mkdir(parents=True)
            (facts / "information").write_text(f"Model: \t X\nDevice Minor: \t {self.count}\n")
            file = f"nvidia{self.count}"
        else:
            (folder / f"drm/renderD{127 + self.count}").mkdir(parents=True)
            file = f"dri/renderD{127 + self.count}"
        if given:
            (self.root / "dev" / file).touch()

    def nvidia_smi(self, answers):
        """Returns the environment of a node whose nvidia-smi prints these, by its first option."""
        cases = "".join(f"{key}*) echo {shlex.quote(text)};;\n" for key, text in answers.items())
        (self.root / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in\n{cases}esac\n')
        (self.root / "nvidia-smi").chmod(0o755)
        return {"PATH": str(self.root)}

    def unseen(self, *cards, torch="2.13.0", **environment):
        return unseen_cards("n", [device("cpu", torch), *cards], environment, self.root)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_cards_beside_a_cpu_only_torch(machine):
    machine.plug("0000:17:00.0", NVIDIA, "nvidia", "0x030200")
    machine.plug("0000:17:00.1", NVIDIA, "snd_hda_intel", "0x040300")
    machine.plug("0000:2a:00.0", AMD, "amdgpu", "0x120000")
    machine.plug("0000:3b:00.0", INTEL, "xe", "0x038000")
    found = machine.unseen(torch="2.13.0+cpu")
    assert [entry.vendor for entry in found] == ["nvidia", "amd", "intel"]
    assert found[0].reason == (
        "Node n has 1 NVIDIA card (0000:17:00.0) that torch 2.13.0+cpu cannot see: "
        "this torch is a CPU-only build, so install one for CUDA."
    )


def test_a_card_without_its_driver(machine):
    machine.plug("0000:17:00.0", NVIDIA, "nvidia")
    machine.plug("0000:18:00.0", NVIDIA, "")
    machine.plug("0000:19:00.0", NVIDIA, "nouveau")
    (found,) = machine.unseen(device("nvidia", pci_address="00000000:17:00.0"))
    assert "2 NVIDIA cards (0000:18:00.0, 0000:19:00.0)" in found.reason
    assert "no driver is bound to 0000:18:00.0; 0000:19:00.0 is bound to nouveau" in found.reason


def test_what_is_not_meant_to_be_swept(machine):
    machine.plug("0000:00:02.0", INTEL, "i915")
    machine.plug("0000:05:00.0", AMD, "amdgpu")
    machine.plug("0000:05:00.2", "0x1022", "ccp", "0x108000")
    machine.plug("0000:06:00.0", "0x1a03", "ast")
    machine.plug("0000:07:00.0", NVIDIA, "vfio-pci")
    machine.plug("0000:08:00.0", NVIDIA, "nvidia", given=False)
    machine.plug("0000:09:00.0", AMD, "amdgpu", given=False)
    machine.plug("0000:0a:00.0", NVIDIA, "", "0x068000")  # an NVSwitch
    assert machine.unseen(torch="2.13.0+cpu") == []


@pytest.mark.parametrize(
    ("mask", "visible", "missing"),
    [("", 0, 0), ("-1", 0, 0), ("1", 1, 0), ("1", 0, 1), ("GPU-a,GPU-b", 1, 1), ("0,1,2,3", 3, 0)],
)
def test_the_nodes_own_mask_is_respected(machine, mask, visible, missing):
    addresses = [f"0000:1{number}:00.0" for number in range(3)]
    for address in addresses:
        machine.plug(address, NVIDIA, "nvidia")
    seen = [device("nvidia", pci_address=address) for address in addresses[:visible]]
    found = machine.unseen(*seen, **{CUDA: mask})
    assert ["has 1 NVIDIA card (among" in entry.reason for entry in found] == [True] * missing


def test_cards_without_addresses_are_counted(machine):
    machine.plug("0000:3a:00.0", INTEL, "xe")
    machine.plug("0000:3b:00.0", INTEL, "xe")
    assert machine.unseen(device("intel"), device("intel")) == []
    assert machine.unseen(ONEAPI_DEVICE_SELECTOR="opencl:cpu") == []
    assert "1 Intel card" in machine.unseen(device("intel"))[0].reason


@pytest.mark.parametrize(
    ("vendor", "environment", "mask"),
    [
        ("nvidia", {}, {CUDA: "1"}),
        ("nvidia", {CUDA: "GPU-a, GPU-b"}, {CUDA: "GPU-b"}),
        ("amd", {ROCR: "4,5"}, {HIP: "1", CUDA: "1"}),
        ("amd", {CUDA: "2,3"}, {HIP: "3", CUDA: "3"}),
        ("amd", {HIP: "6,7", CUDA: "2,3"}, {HIP: "7", CUDA: "7"}),
        ("intel", {"ZE_AFFINITY_MASK": "0.0,0.1"}, {"ZE_AFFINITY_MASK": "0.1"}),
        (
            "intel",
            {"ONEAPI_DEVICE_SELECTOR": "level_zero:2,3"},
            {"ONEAPI_DEVICE_SELECTOR": "level_zero:3"},
        ),
    ],
)
def test_a_card_is_masked_within_the_nodes_mask(vendor, environment, mask):
    name = "xpu:1" if vendor == "intel" else "cuda:1"
    assert mask_for(device(vendor, torch_device=name), environment) == mask


def test_installed_cards_are_counted_whoever_may_use_them(machine):
    assert installed_cards(machine.root) == 0
    machine.plug("0000:17:00.0", NVIDIA, "nvidia")
    machine.plug("0000:18:00.0", NVIDIA, "nvidia", given=False)  # outside this container
    machine.plug("0000:19:00.0", NVIDIA, "vfio-pci")
    machine.plug("0000:2a:00.0", AMD, "amdgpu", "0x120000")
    assert installed_cards(machine.root) == 4
    machine.plug("0000:17:00.1", NVIDIA, "snd_hda_intel", "0x040300")
    machine.plug("0000:00:02.0", INTEL, "i915")
    machine.plug("0000:17:00.4", NVIDIA, "nvidia")
    (machine.root / "sys/bus/pci/devices/0000:17:00.4/physfn").mkdir()
    assert installed_cards(machine.root) == 4
