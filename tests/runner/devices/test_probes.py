"""Each vendor's probe on made-up cards, which may have only what torch's source declares."""

import ast
import uuid
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from samebits import Device, Status
from samebits_daemon.dispatch.device_ids import identified
from samebits_daemon.dispatch.device_masks import NO_CARD
from samebits_daemon.dispatch.node.probing import Prober
from samebits_daemon.dispatch.process.exit_reasons import fallbacks
from samebits_daemon.messages import BrokenCard, Probed, Result
from samebits_daemon.runner.devices import cards, health
from samebits_daemon.runner.devices.probe import open_device, probe
from tests.dispatch.test_cards import CUDA, NVIDIA, Machine

TORCH = Path(torch.__file__).parent
PCI = {"pci_domain_id": 0, "pci_bus_id": 0x2A, "pci_device_id": 0}
UUID = "ffc79498-8ff3-c2dc-3b0d-fafd804516ae"


@cache
def declared(kind):
    name = {"cuda": "_CudaDeviceProperties", "xpu": "_XpuDeviceProperties"}[kind]
    stub = ast.parse((TORCH / "_C/__init__.pyi").read_text())
    (body,) = (node.body for node in stub.body if getattr(node, "name", "") == name)
    names = {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
    if kind == "cuda":
        # The stub leaves these out. torch's own code reads them, and a GPU build's binary has them.
        source = (TORCH / "numa/binding.py").read_bytes()
        if torch.version.cuda or torch.version.hip:
            source = (TORCH / "lib/libtorch_python.so").read_bytes()
        names |= {name for name in PCI if name.encode() in source}
    return names


def gpu(**changes):
    usual = {"name": "NVIDIA A100", "major": 8, "minor": 0, "multi_processor_count": 108}
    return usual | {"uuid": UUID, "gcnArchName": "NVIDIA A100"} | PCI | changes


def radeon(serial=b"5ab32c7e97ef5251", **changes):
    named = {"name": "AMD Instinct MI300X", "gcnArchName": "gfx942:sramecc+:xnack-"}
    return gpu(**named, uuid=uuid.UUID(bytes=serial.ljust(16, b"\0")), **changes)


def xpu(tile, **changes):
    return {
        "name": "Intel(R) Data Center GPU Max 1550",
        "device_id": 0x0BD5,
        "architecture": 0x30F00700,
        "max_compute_units": 512,
        "uuid": f"8680d50b-2f00-0000-3a00-0000000000{tile:02x}",
        "driver_version": "1.6.33578+15",
        "version": "12.60.7",
        "has_fp64": True,
        "has_subgroup_matrix_multiply_accumulate": True,
    } | changes


@pytest.fixture
def plug(monkeypatch, tmp_path):
    """Gives torch these cards, an exception being a broken one, and the system these files."""

    def plug(kind, *made_up, files=None, **version):
        def properties(index):
            if isinstance(made_up[index], Exception):
                raise made_up[index]
            return SimpleNamespace(**made_up[index])

        for card in made_up:
            assert isinstance(card, Exception) or card.keys() <= declared(kind)
        for each in ("cuda", "xpu"):
            count = len(made_up) if each == kind else 0
            monkeypatch.setattr(getattr(torch, each), "device_count", lambda count=count: count)
        monkeypatch.setattr(getattr(torch, kind), "get_device_properties", properties)
        monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 91002)
        for name in ("cuda", "hip", "rocm", "xpu"):
            monkeypatch.setattr(torch.version, name, version.get(name), raising=name != "rocm")
        monkeypatch.setattr(cards, "_SYSTEM", tmp_path)
        for path, text in (files or {}).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text + "\n")
        return list(identified(probe("n").devices, ""))[1:]

    return plug


def facts(device, *names):
    return tuple(getattr(device, name) for name in names)


@pytest.mark.parametrize("variable", ["MIOPEN_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"])
def test_amd_cards_that_differ_in_a_tf32_variable_are_no_peers(plug, monkeypatch, variable):
    (plain,) = plug("cuda", radeon(), hip="7.0")
    monkeypatch.setenv(variable, "1")
    assert plug("cuda", radeon(), hip="7.0")[0].peer_group != plain.peer_group


@pytest.mark.parametrize("package", ["nvidia_cutlass_dsl", "apache_tvm_ffi"])
def test_cards_that_differ_in_a_kernel_package_are_no_peers(plug, monkeypatch, tmp_path, package):
    (plain,) = plug("cuda", gpu(), cuda="13.0")
    monkeypatch.syspath_prepend(tmp_path)
    files = {f"{package}-1.0.dist-info/METADATA": f"Name: {package}\nVersion: 1.0"}
    assert plug("cuda", gpu(), files=files, cuda="13.0")[0].peer_group != plain.peer_group


def test_nvidia(plug):
    driver = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build"
    whole, instance, old = plug(
        "cuda",
        gpu(),
        gpu(name="NVIDIA A100 MIG 3g.40gb", uuid=UUID.replace("f", "1")),
        gpu(major=7, minor=5, uuid=UUID.replace("f", "2")),
        files={"proc/driver/nvidia/version": driver},
        cuda="13.0",
    )
    assert facts(whole, "id", "pci_address") == (f"nvidia:GPU-{UUID}", "0000:2a:00.0")
    assert facts(whole, "architecture", "driver", "compute_units") == ("sm_80", "570.86.15", 108)
    assert whole.libraries.items() >= {"cuda": "13.0", "cudnn": "91002"}.items()
    assert (instance.id[:11], instance.partition) == ("nvidia:MIG-", "3g.40gb")
    assert (whole.features, old.features) == (("float64", "tf32"), ("float64",))
    assert len({whole.peer_group, instance.peer_group, old.peer_group}) == 3


def test_amd(plug):
    folder = "sys/bus/pci/devices/0000:2a:00.0"
    files = {
        "sys/module/amdgpu/version": "6.10.5",
        f"{folder}/serial_number": "692251001124",
        f"{folder}/current_compute_partition": "SPX",
        f"{folder}/current_memory_partition": "NPS1",
    }
    (card,) = plug("cuda", radeon(), files=files, hip="7.0.51831", rocm="7.0.0")
    assert facts(card, "id", "architecture") == ("amd:GPU-5ab32c7e97ef5251", "gfx942")
    assert facts(card, "serial", "partition", "driver") == ("692251001124", "SPX/NPS1", "6.10.5")
    assert card.libraries.items() >= {"hip": "7.0.51831", "miopen": "91002"}.items()


def test_cards_with_no_uuid_or_the_same_one_stay_apart(plug):
    blank = radeon(b"XX", pci_bus_id=1), radeon(b"", pci_bus_id=2)
    found = plug("cuda", *blank, radeon(), radeon(), hip="7.0")
    places = ["0000:01:00.0", "0000:02:00.0", "0000:2a:00.0/0", "0000:2a:00.0/1"]
    assert [card.id for card in found] == [f"amd:n/{place}" for place in places]
    assert len({card.peer_group for card in found}) == 1


def test_intel(plug):
    arc = xpu(0, uuid=UUID, has_fp64=False)
    del arc["architecture"]
    first, second, arc = plug("xpu", xpu(1), xpu(2), arc, xpu="20250302")
    assert [first.id, second.id] == [f"intel:n/0000:3a:00.0/tile{tile}" for tile in (0, 1)]
    assert facts(second, "pci_address", "partition") == ("0000:3a:00.0", "tile 1")
    assert facts(second, "torch_device", "driver") == ("xpu:1", "1.6.33578+15")
    assert first.peer_group == second.peer_group
    assert facts(arc, "id", "pci_address", "features") == (f"intel:n/{UUID}", "", ("tf32",))


def test_intel_cards_are_counted_within_sycls_selector(plug, monkeypatch):
    """Sysman, which torch asks first, has two cards. SYCL has the one that is selected."""
    monkeypatch.setattr(torch.xpu, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch._C, "_xpu_getDeviceCount", lambda: 1, raising=False)
    assert len(plug("xpu", xpu(1), RuntimeError("no such device"), xpu="20250302")) == 1
    assert probe("n").broken == ()


def test_a_cpu_runners_torch_counts_no_intel_card(monkeypatch):
    if not hasattr(torch.xpu, "_parse_visible_devices"):
        pytest.skip("this torch asks SYCL")
    for name, value in NO_CARD.items():
        monkeypatch.setenv(name, value)
    assert not set(torch.xpu._parse_visible_devices()) & set(range(64))


def test_a_card_beyond_the_nodes_mask_does_not_lose_the_node(tmp_path):
    cpu = Device(id="", node="n", vendor="cpu", model="", torch="2")
    answer = Result(Status.OK, answer=Probed((cpu,), (BrokenCard("intel", 1, "no such device"),)))
    selector = {"ONEAPI_DEVICE_SELECTOR": "level_zero:0"}
    found = Prober("n", selector, {}, lambda *_: answer, tmp_path).inventory()
    assert [each.id for each in found.devices] == ["cpu:n"]
    assert "cannot use its intel card 1" in found.unreached[0].reason


def test_a_broken_card_hides_no_other(plug):
    (card,) = plug("cuda", RuntimeError("fell off the bus"), gpu(), cuda="13.0")
    (broken,) = probe("n").broken
    assert (card.torch_device, broken.vendor, broken.index) == ("cuda:1", "nvidia", 0)


def test_a_runner_refuses_a_card_that_is_not_the_one_meant(plug):
    (meant,) = plug("cuda", gpu(), cuda="13.0")
    plug("cuda", gpu(uuid=UUID.replace("f", "1")), cuda="13.0")
    with pytest.raises(RuntimeError, match=f"GPU-{UUID} .* sees NVIDIA A100 GPU-11c7"):
        open_device(meant)
    plug("cuda", cuda="13.0")
    with pytest.raises(RuntimeError, match="sees no cards"):
        open_device(meant)


@pytest.mark.parametrize("crashes", [False, True])
def test_cards_that_fail_together_are_probed_alone(tmp_path, crashes):
    machine = Machine(tmp_path)
    for bus in (1, 2):
        machine.plug(f"0000:0{bus}:00.0", NVIDIA, "nvidia")
    cpu = Device(id="", node="n", vendor="cpu", model="", torch="2")
    card = Device(id="", node="n", vendor="nvidia", model="", torch="2", uuid="GPU-b")

    def ask(interpreter, mask):
        sight = {None: 2, "0": 1}.get(mask.get(CUDA), 0)  # of cards, the bad one among them
        if sight and crashes:
            return Result(Status.CRASHED, "it broke")
        broken = tuple(BrokenCard("nvidia", index, "it broke") for index in range(sight))
        return Result(Status.OK, answer=Probed((cpu, card)[: 1 + (mask.get(CUDA) == "1")], broken))

    found = Prober("n", {}, {}, ask, tmp_path).inventory()
    assert [each.id for each in found.devices] == ["cpu:n", "nvidia:GPU-b"]
    assert found.devices[1].torch_device.endswith(":1")
    assert [u.reason for u in found.unreached] == ["Node n cannot use its nvidia card 0: it broke."]


@pytest.mark.parametrize(
    ("warning", "op"),
    [
        ("The operator 'a::b on the XPU backend is falling back to run on the CPU.", "a::b"),
        ("The operator 'a::b.con the XPU backend and will fall back to run on the CPU.", "a::b.c"),
        ("Aten Op fallback from XPU to CPU happends. This may have performance implications.", ""),
    ],
)
def test_xpus_wordings(warning, op):
    assert fallbacks(warning.encode()) == [op]


@pytest.mark.parametrize(
    ("reason", "retire", "start"),
    [
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED", False, "out of memory: Runtime"),
        ("AcceleratorError: CUDA error: misaligned address", True, "AcceleratorError"),
        ("RuntimeError: UR_RESULT_ERROR_DEVICE_LOST", True, "RuntimeError"),
        ("ValueError: no", False, "ValueError"),
    ],
)
def test_errors_in_the_libraries_own_words(reason, retire, start):
    result = health.synchronised(torch.device("cpu"), Result(Status.ERROR, reason))
    assert (result.retire, result.reason[: len(start)]) == (retire, start)


def test_a_late_fault_outranks_a_harmless_ending(monkeypatch):
    def synchronize():
        raise RuntimeError("launch failure")

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    result = health.synchronised(torch.device("cuda"), Result(Status.UNSUPPORTED, "no float64"))
    assert (result.status, result.retire) == (Status.ERROR, True)
    assert "launch failure" in result.reason
