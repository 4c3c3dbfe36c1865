"""The `card` suite: on a CPU, with planted faults, and with real cards' properties."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from samebits_daemon.suites import card
from samebits_daemon.suites.card import sizes
from samebits_daemon.suites.card.operands import cancelling, fractions, words
from tests.runner.devices.command import samebits, simulated

aten = torch.ops.aten
GIB = 1 << 30
CUDA = torch.device("cuda", 0)
UNDER_TEST = (
    aten.mm.default,
    aten._int_mm.default,
    aten._scaled_mm.default,
    aten.convolution.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten.bitwise_xor.Tensor_out,
)
CASES = [
    pytest.param(each, dtype, id=f"{each.info.name}-{dtype}")
    for each in card.workloads()
    for dtype in each.info.dtypes
]


def result(workload, dtype):
    outputs = workload.function()(*workload.samples(dtype))
    return {name: tensor.tolist() for name, tensor in outputs.items()}


class FlipOnce(TorchDispatchMode):
    """Flips the lowest bit of one element, in one call of the op that a workload tests."""

    def __init__(self, skip=0):
        super().__init__()
        self.skip = skip

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        returned = op(*args, **kwargs or {})
        if op in UNDER_TEST:
            self.skip -= 1
            if self.skip == -1:
                out = returned[0] if isinstance(returned, tuple) else returned
                out.as_strided((1,), (1,), 77).view(torch.uint8)[0] ^= 1
        return returned


@pytest.mark.parametrize(("workload", "dtype"), CASES)
def test_one_flipped_bit_shows(workload, dtype):
    healthy = result(workload, dtype)
    with FlipOnce():
        faulty = result(workload, dtype)
    if workload.reference:
        assert (healthy, faulty) == ({"wrong elements": 0}, {"wrong elements": 1})
    else:
        assert healthy == result(workload, dtype)
        pairs = (zip(healthy[name], faulty[name], strict=True) for name in healthy)
        assert [sum(a != b for a, b in each) for each in pairs] == [1, 1]


def test_the_load_compares_its_later_products_too(monkeypatch):
    monkeypatch.setattr(card, "_HOST_LOAD_SECONDS", 60)
    with FlipOnce(skip=3):
        assert card.sustained_load(torch.zeros(1))["wrong elements"] == 1


def test_the_inputs_are_the_same_bits_everywhere():
    def mixed(index):
        word = (index + (1 << 40)) * 0x2545F4914F6CDD1D
        for factor in (0x5851F42D4C957F2D, 0x27BB2EE687B0B0FD):
            signed = (word + 2**63) % 2**64 - 2**63
            word = (signed ^ (signed >> 32)) * factor
        return (word + 2**63) % 2**64 - 2**63

    assert words((100,), 1, torch.device("cpu")).tolist() == list(map(mixed, range(100)))
    for dtype, bits in {torch.bfloat16: 8, torch.float16: 11, torch.float64: 53}.items():
        made = fractions((100,), 1, torch.zeros(1, dtype=dtype)).tolist()
        assert made == [(mixed(index) >> (63 - bits)) / 2**bits for index in range(100)]


def test_the_answer_is_exact_when_a_kernel_adds_its_parts_in_16_bits():
    left, right, answer = cancelling((32,), (32,), 12_288, torch.zeros(1, dtype=torch.bfloat16))
    total = torch.zeros(32, 32, dtype=torch.bfloat16)
    for one, other in zip(left.split(32, 1), right.split(32, 1), strict=True):
        total += one @ other.t()
    assert torch.equal(total, answer.bfloat16())
    assert (left.double().abs() @ right.double().abs().t()).max() < 2**24
    assert min(each.count_nonzero() / each.numel() for each in (left, right, answer)) > 0.9


@pytest.fixture
def pretend(monkeypatch):
    def to_have(hip=None, free=70 * GIB, **facts):
        properties = SimpleNamespace(total_memory=80 * GIB, **facts)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *_: properties)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 80 * GIB))
        monkeypatch.setattr(torch.version, "hip", hip)

    return to_have


@pytest.mark.parametrize(("units", "side"), [(14, 4096), (64, 4096), (132, 8192), (304, 12_288)])
def test_a_product_has_work_for_every_compute_unit(pretend, units, side):
    pretend(multi_processor_count=units)
    assert sizes.side_for(CUDA, torch.int8) == side


def test_the_walk_takes_most_of_a_cards_memory_but_not_of_the_hosts(pretend):
    pretend(is_integrated=0)
    number, size = sizes.blocks_to_walk(CUDA)
    assert 60 * GIB < number * size < 65 * GIB
    pretend(is_integrated=1)
    number, size = sizes.blocks_to_walk(CUDA)
    assert number * size == GIB // 4


@pytest.mark.parametrize(
    ("facts", "has"),
    [
        ({"major": 6, "minor": 1}, []),
        ({"major": 8, "minor": 0}, ["int8"]),
        ({"major": 8, "minor": 9}, ["int8", "float8_e4m3fn"]),
        ({"major": 10, "minor": 0}, ["int8", "float8_e4m3fn"]),
        ({"hip": "7", "gcnArchName": "gfx90a:sramecc+"}, ["int8"]),
        ({"hip": "7", "gcnArchName": "gfx942:sramecc+"}, ["int8", "float8_e4m3fnuz"]),
        ({"hip": "7", "gcnArchName": "gfx950"}, ["int8", "float8_e4m3fn"]),
    ],
)
def test_each_card_gets_its_own_8_bit_types(pretend, facts, has):
    pretend(**facts)
    dtypes = ("int8", "float8_e4m3fn", "float8_e4m3fnuz")
    assert [each for each in dtypes if not sizes.lacks_products_in(each, CUDA)] == has


@pytest.mark.parametrize(
    ("workload", "dtype"), [each for each in CASES if each.id.startswith(("exact", "large"))]
)
def test_torch_accepts_the_shapes_and_layouts_on_a_large_card(monkeypatch, workload, dtype):
    monkeypatch.setattr(card, "side_for", lambda *_: 12_288)
    like = torch.zeros(1, dtype=getattr(torch, dtype), device="meta")
    outputs = workload.call_parts().function(like)
    assert sum(each.nbytes for each in outputs.values()) < 256 << 10


@pytest.mark.slow
def test_a_sweep_convicts_a_card_that_has_no_peer(tmp_path):
    once = ("--config=default", "--processes=1", "--repeats=2", "--json")
    swept = samebits("run", "card", *once, environment=simulated("flipping"))
    assert swept.status == 1
    assert not [gap for gap in swept.gaps if gap["status"] != "unsupported"]
    alarms = [each for each in swept.findings if each.severity != "info"]
    assert {each.devices[0].partition(":")[0] for each in alarms} == {"sim"}
    assert {each.workload for each in alarms} == {"exact_matmul", "sustained_load"}
    assert all("it got 1 element wrong" in f.message for f in alarms if f.kind == "inaccurate")
    assert swept.sweep["errors"] == []

    about = (next(f.id for f in alarms if f.kind == "inaccurate"), "--sweep", swept.sweep["id"])
    assert "has an exact answer" in samebits("explain", *about).errors
    script = ("repro", *about, "-o", tmp_path / "bug", "--json")
    assert samebits(*script, environment=simulated("flipping")).reproduced
