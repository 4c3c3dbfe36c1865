"""What a trial run on a CPU must foresee about a card's kernels."""

import itertools
from pathlib import Path

import torch

from samebits_daemon.store import Store
from tests.invariance.in_process import prepare
from tests.sweeping import sweep

LAYERS = Path(__file__).parents[1] / "hardware" / "layers.py"
BOTH = ("matmul", "conv")


def test_tf32_is_known_to_reach_layers_that_a_card_fuses(tmp_path):
    expected = {"rnn": BOTH, "gru": BOTH, "lstm": BOTH}
    expected |= {"matvec": ("matmul",), "served": ("matmul",)}
    spec = {"configs": ("default",), "checks": ("forward",), "processes": 1}
    swept = sweep(tmp_path, LAYERS, match=tuple(expected), dtypes=("float32",), **spec)
    with Store(tmp_path) as store:
        cases = store.cases.get_cases(swept.report.sweep.id)
    assert {case.workload: case.traits.families for case in cases} == expected


def test_a_result_that_varies_is_not_blamed_on_memory_that_it_never_reads():
    ticks = itertools.count(1)

    def varies(x):
        return torch.empty_like(x).copy_(x) * next(ticks)

    def also_reads(x):
        return (torch.empty_like(x) + x) * next(ticks)

    assert prepare(varies, lambda: torch.ones(4)).case.traits.defects == ()
    (defect,) = prepare(also_reads, lambda: torch.ones(4)).case.traits.defects
    assert defect.kind == "uninitialised_memory"
