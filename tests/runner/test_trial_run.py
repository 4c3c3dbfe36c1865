"""What a trial run on a CPU must foresee about a card's kernels."""

from pathlib import Path

from samebits_daemon.store import Store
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
