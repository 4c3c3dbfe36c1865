"""What the compiler gets wrong is narrowed to a region, or to one op."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from samebits.records import Check
from samebits_daemon.messages.explain import NarrowCompiled, Symptom
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.tracing.regions import fewest
from tests.invariance.in_process import locate, prepare
from tests.invariance.modules import rows
from tests.invariance.test_first_op import After


@given(st.integers(1, 200), st.data())
def test_a_region_keeps_the_ops_that_show_it_and_takes_few_compilations(count, data):
    needed, tried = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3)), []

    def shows(ops):
        tried.append(ops)
        return needed <= set(ops)

    found = list(fewest(range(count), shows, lambda: True))
    around = list(range(min(needed), max(needed) + 1))
    assert found == (sorted(needed) if len(around) <= 8 else around)
    assert len(tried) <= 6 * count.bit_length() + 6


def test_with_no_time_the_whole_graph_is_the_region():
    assert fewest(range(9), lambda ops: 4 in ops, lambda: False) == range(9)


def narrowed(layer, check=Check.FORWARD, symptom=Symptom.FAULT, dtype=""):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), After(nn.Linear(8, 8), layer), nn.Softmax(-1))
    prepared = prepare(model, rows, dtype=dtype, flags={"compile": True})
    return locate(NarrowCompiled, prepared, check, symptom, seconds=500)


def test_code_that_runs_only_while_compiling_is_named():
    found = narrowed(lambda x: x * 1.01 if torch.compiler.is_compiling() else x)
    assert (found.first_op.name, found.first_op.module) == ("aten.mul", "2")
    assert "is_compiling" in found.first_op.code
    assert "no code generated" in found.note


@pytest.mark.slow
@pytest.mark.parametrize(("check", "wrong"), [("forward", "sin"), ("backward", "cos")])
def test_an_op_that_inductor_lowers_wrongly_is_named(monkeypatch, tmp_path, check, wrong):
    from torch._inductor import lowering

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # no other test may get this code
    op = getattr(torch.ops.aten, wrong).default
    monkeypatch.setitem(lowering.lowerings, op, lowering.lowerings[torch.ops.aten.tanh.default])
    op = narrowed(torch.sin, Check(check)).first_op
    assert (op.name, op.module, op.region) == (f"aten.{wrong}", "2", ())
    assert op.backward == (check == "backward")


@pytest.mark.slow
def test_a_rounding_that_fusion_leaves_out_needs_a_region_of_two_ops():
    found = narrowed(lambda x: (x + 300) - 300, dtype="bfloat16")
    assert (found.first_op.region, found.first_op.module) == (("aten.add", "aten.sub"), "2")
    assert "max_autotune" in found.idle_flags
    assert "emulate_precision_casts" not in found.idle_flags


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "variant", "differs"),
    [
        ("fourth_row", "batch_6", True),
        ("scaled_in_training", "training", True),
        ("batch_norm", "training", False),
    ],
)
def test_invariances_are_checked_in_compiled_code_too(workload, variant, differs):
    pair = pair_named(prepare(workload, flags={"compile": True}), Check.VARIANTS, variant)
    assert ((pair.form()["output"] - pair.plain()["output"]).abs().max() > 1e-4) == differs
