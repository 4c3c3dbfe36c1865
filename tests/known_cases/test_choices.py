"""A discrete choice or a cast inside a layer excuses no mistake beside it."""

import subprocess
import sys

import pytest

from samebits._files import write_files
from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.repro import reproduce
from tests.known_cases import WORKLOADS
from tests.sweeping import reopened, sweep

FILE = WORKLOADS / "choices.py"
OPTIONS = {"configs": ("default",), "processes": 1, "repeats": 1}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("choices")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(home, FILE, **OPTIONS)


@pytest.mark.parametrize("how", ["same_as", "reference"])
@pytest.mark.parametrize("layer", ["experts0", "experts1", "fake", "int8", "filter", "selection"])
def test_the_mistake_is_an_error_in_each_dtype_and_its_twin_is_not(swept, layer, how):
    assert swept.alarms(f"right_{layer}_{how}") == []
    kind = "variant_mismatch" if how == "same_as" else "inaccurate"
    found = swept.findings(f"wrong_{layer}_{how}", kind=kind, severity="error")
    assert {f.dtype for f in found} == {o.dtype for o in swept.observations(f"wrong_{layer}_{how}")}


def test_a_selection_whose_length_flips_has_no_false_error_in_its_gradients(swept):
    assert swept.findings("selection_with_gradients", check="backward", undecided=True)
    assert swept.alarms("selection_with_gradients") == []


def test_gradients_are_checked_through_a_cast_to_float32(swept):
    assert [o.status for o in swept.observations("right_upcast", check="gradcheck")] == ["ok"] * 3
    assert swept.alarms("right_upcast") == []
    assert len(swept.findings("wrong_upcast", kind="gradcheck_failed")) == 3


def test_such_a_gradient_is_explained_and_reproduced(swept, home, tmp_path):
    (found,) = swept.findings("wrong_upcast", kind="gradcheck_failed", dtype="bfloat16")
    with reopened(home, swept) as inquiry:
        assert "HalfOfSilu" in explain(inquiry, found).first_op.name
        write_files(tmp_path, reproduce(inquiry, found, shrink=False)[1])
    done = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")


def test_grouped_products_have_a_float64_form(swept):
    assert [each.status for each in swept.observations("grouped")] == ["ok"] * 6
    assert swept.findings("grouped") == []


def test_a_lost_gradient_differs_from_a_same_as_that_has_it(swept):
    (observed,) = swept.observations("detached", check="variants")
    assert observed.status == "error"
    assert "has a gradient for input 0, and the workload has none" in observed.reason
    assert {each.status for each in swept.observations("detached_on_purpose")} == {"ok"}


def test_an_output_whose_shape_follows_the_batch_is_named(swept):
    (observed,) = swept.observations("trimmed", check="variants")
    assert "output has shape [1, 8, 4] for a row in a batch, and [1, 5, 4]" in observed.reason


def test_a_declaration_that_is_not_used_gets_a_note(swept, tmp_path):
    notes = swept.report.sweep.notes
    assert [each.rpartition(" in ")[2] for each in notes if "reference=" in each] == ["dropped."]
    assert not any("--check variants" in each for each in notes)
    narrowed = sweep(tmp_path, FILE, match=("detached",), checks=("forward",), **OPTIONS)
    assert any("--check variants" in each for each in narrowed.report.sweep.notes)
