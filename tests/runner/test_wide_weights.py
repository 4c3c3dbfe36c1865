"""A reference that is made op by op has the bits of one that is made whole."""

import ctypes
import mmap
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from samebits import Check, Status
from samebits_daemon import messages as m
from samebits_daemon.runner.case import inputs
from samebits_daemon.runner.case.mapping import libc
from samebits_daemon.runner.reference import float64
from samebits_daemon.runner.reference.float64 import reference
from samebits_daemon.torch_core.ops import OpMode, op_name
from tests.runner.large_cases import Runner, _small_is_large  # noqa: F401

SOURCE = """
table, experts, ids = nn.Embedding(700, 256), torch.randn(3, 256, 256), torch.arange(40_000)
net = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
encoder = nn.TransformerEncoderLayer(256, 2, 256, batch_first=True).eval()

def stepped(x):
    with torch.no_grad():
        experts[1].mul_(0.5)
    return x @ experts[1]

def unwatched(x):
    with torch.inference_mode():
        return x @ experts.mT.reshape(768, 256)[100:356] + net[0].weight.contiguous().sum()

for name, function in dict(
    tied=lambda x: net(table(ids[3:5]) + x) @ table.weight.T,
    sliced=lambda x: x.to(experts.dtype) @ experts[2] @ experts[0].T,
    returned=lambda x: (experts[1, 3:9], x),
    raw=lambda x: x * float(experts.numpy().max()) * net[0].weight[300].tolist()[1],
    fast_path=lambda x: torch.no_grad()(encoder)(x[None]),
    small_net=lambda x: net[0](x).tanh(),
    stepped=stepped,
    unwatched=unwatched,
).items():
    samebits.workload(inputs=lambda: (torch.randn(2, 256),), name=name)(function)
"""
WORKLOADS = ("tied", "sliced", "returned", "raw", "fast_path", "stepped", "unwatched")


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("wide"), SOURCE)


def answer(runner, monkeypatch, task, way):
    """`copied` is the way of small cases."""
    monkeypatch.setattr(inputs, "MAPPED_BYTES", 1 << 40 if way == "copied" else 0)
    monkeypatch.setattr(float64, "MOST_WIDE_BYTES", 0 if way == "op by op" else 1 << 40)
    runner.worker._open.close()
    return runner.answer(task)


@pytest.mark.parametrize(
    ("workload", "check"),
    [*((each, Check.FORWARD) for each in WORKLOADS), ("tied", Check.BACKWARD)],
)
def test_the_reference_is_the_same_however_it_is_made(runner, monkeypatch, workload, check):
    task = m.MakeReference(runner.case(workload, "bfloat16"), check)
    made = {answer(runner, monkeypatch, task, way) for way in ("copied", "whole", "op by op")}
    assert [each.dtype for each in made] == ["float64"]
    assert "numpy" not in vars(torch.Tensor)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_its_floors_are_the_same_too_and_like_those_of_a_small_case(runner, monkeypatch, dtype):
    case = runner.case("sliced", "bfloat16")
    case = replace(case, traits=runner.answer(m.TrialRun(case)).traits)
    floors = m.Perturb(case, Check.FORWARD, dtype, flips=False)
    copied, whole, op_by_op = (
        answer(runner, monkeypatch, floors, way).by_output["output"]
        for way in ("copied", "whole", "op by op")
    )
    assert whole == op_by_op == pytest.approx(copied, rel=0.3)
    elements = m.PerturbElements(case, Check.FORWARD, dtype, thorough=False)
    copied, whole, op_by_op = (
        runner.outputs(answer(runner, monkeypatch, elements, way).floors.digest)["output"]
        for way in ("copied", "whole", "op by op")
    )
    assert np.array_equal(whole, op_by_op)
    assert np.median(whole) == pytest.approx(np.median(copied), rel=0.2)


@pytest.mark.parametrize(
    "check", [Check.VARIANTS, pytest.param(Check.TRANSFORMS, marks=pytest.mark.slow)]
)
def test_checks_of_pairs_give_the_same_on_mapped_weights(runner, monkeypatch, check):
    case = runner.case("small_net")
    case = replace(case, traits=runner.answer(m.TrialRun(case)).traits)
    ask = partial(answer, runner, monkeypatch)
    observe, perturb = m.Observe(case, check, 2, True), m.Perturb(case, check, "float64", False)
    assert ask(observe, "op by op") == ask(observe, "copied")
    assert ask(perturb, "op by op") == ask(perturb, "whole")


def test_only_the_part_of_a_weight_that_an_op_reads_is_in_memory(runner, monkeypatch):
    def resident(storage):
        pages = (ctypes.c_ubyte * (storage.nbytes() // mmap.PAGESIZE))()
        assert not libc.mincore(
            *map(ctypes.c_size_t, (storage.data_ptr(), storage.nbytes())), pages
        )
        return sum(page & 1 for page in pages) / len(pages)

    class Watcher(OpMode):
        def run(self, op, args, kwargs):
            if op_name(op) in ("mm", "select"):
                weight = args[op_name(op) == "mm"].untyped_storage()
                seen.append((op_name(op), round(resident(weight), 2)))
            return op(*args, **kwargs)

    seen = []
    monkeypatch.setattr(float64, "MOST_WIDE_BYTES", 0)
    runner.worker._open.close()
    prepared = runner.worker._prepared(runner.case("sliced"), Check.FORWARD)
    reference(prepared, Check.FORWARD, perturbation=Watcher())
    assert seen == [("select", 0), ("mm", 0.33)] * 2


def test_gradients_that_do_not_fit_in_float64_use_float32_or_are_refused(tmp_path):
    runner = Runner(tmp_path, SOURCE, memory_limit=3 << 20)
    narrow, wide = (runner.case("tied", dtype) for dtype in ("bfloat16", "float32"))
    assert runner.answer(m.MakeReference(wide, Check.FORWARD)).dtype == "float64"
    assert runner.answer(m.MakeReference(narrow, Check.BACKWARD)).dtype == "float32"
    refused = runner.result(m.MakeReference(wide, Check.BACKWARD))
    assert refused.status is Status.UNSUPPORTED
    assert refused.reason == (
        "its gradients take 3.37 MiB in float64, and a runner's memory limit is 3 MiB"
    )


def test_large_results_are_perturbed_in_pieces_as_far_as_whole_ones(runner, monkeypatch):
    case = runner.case("tied")
    case = replace(case, traits=runner.answer(m.TrialRun(case)).traits)
    given, name, found = (case, Check.BACKWARD, "float64"), "gradient of net.0.weight", []
    for whole in (1 << 40, 1 << 16):
        for module in ("perturbations", "floors"):
            monkeypatch.setattr(f"samebits_daemon.runner.reference.{module}.WHOLE", whole)
        moved = [runner.answer(m.Perturb(*given, flips)).by_output[name] for flips in (False, True)]
        elements = runner.outputs(runner.answer(m.PerturbElements(*given, False)).floors.digest)
        found.append([*moved, np.median(elements[name])])
    assert found[0] != found[1] == pytest.approx(found[0], rel=0.5)
    assert min(found[1]) > 0
