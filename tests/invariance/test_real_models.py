"""Pretrained models, which are downloaded unless they are in Hugging Face's cache."""

from pathlib import Path

import pytest

from samebits_daemon.inquiry.explain import explain
from tests.sweeping import reopened, sweep

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

HERE = Path(__file__).parent
QUICKLY = {"configs": ("default",), "processes": 1}
LAYERS = {
    "distilbert/distilgpt2": "transformer.h.3.mlp.c_fc",
    "sentence-transformers/all-MiniLM-L6-v2": "encoder.layer.2.intermediate.dense",
    "microsoft/resnet-50": "resnet.encoder.stages.2.layers.1.layer.1.convolution",
}


def first_op(inquiry, finding):
    """The budget ends once the op is known, since the search for flags is tested elsewhere."""
    shared = []
    inquiry.share = shared.append
    inquiry.is_out_of_time = lambda: any(each.first_op for each in shared)
    found = explain(inquiry, finding)
    assert found.first_op, found
    print(finding.message, found.first_op, *found.notes)
    return found.first_op


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", LAYERS, ids=lambda name: name.partition("/")[2])
@pytest.mark.parametrize(
    ("fault", "kind"), [("inexact", "inaccurate"), ("varying", "nondeterministic")]
)
def test_a_fault_in_one_layer_is_laid_to_that_layer(
    tmp_path, monkeypatch, model, fault, kind, dtype
):
    monkeypatch.setenv("MODEL", model)
    monkeypatch.setenv("LAYER", LAYERS[model])
    request = {"match": (fault,), "dtypes": (dtype,), "checks": ("forward",)}
    swept = sweep(tmp_path, HERE / "real_models.py", **request, **QUICKLY)
    (finding,) = swept.findings(kind=kind)
    with reopened(tmp_path, swept) as inquiry:
        assert first_op(inquiry, finding).module == LAYERS[model]
    assert finding.severity != "info", finding.message


@pytest.mark.parametrize("model", LAYERS, ids=lambda name: name.partition("/")[2])
def test_a_healthy_model_passes_the_default_checks(tmp_path, monkeypatch, model):
    monkeypatch.setenv("MODEL", model)
    monkeypatch.setenv("LAYER", LAYERS[model])
    request = {"match": ("healthy",), "dtypes": ("float32", "bfloat16")}
    swept = sweep(tmp_path, HERE / "real_models.py", **request, **QUICKLY)
    assert {each.status for each in swept.observations()} == {"ok"}
    assert {"forward", "backward", "gradcheck"} <= {each.check for each in swept.observations()}
    assert swept.alarms() == []


def test_the_example_language_model_differs_only_by_rounding_and_each_op_is_named(tmp_path):
    swept = sweep(tmp_path, HERE.parents[1] / "examples" / "language_model.py", **QUICKLY)
    assert {each.status for each in swept.observations()} == {"ok"}
    assert swept.alarms() == []
    with reopened(tmp_path, swept) as inquiry:
        for finding in swept.findings(variant="cache", dtype="float32"):
            assert first_op(inquiry, finding).module.startswith(("transformer.", "lm_head"))
