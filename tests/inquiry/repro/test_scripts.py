"""Scripts of every shape, written in this process and run by a Python that has only torch."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits import Check, Kind
from samebits_daemon.messages.repro import Limit
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.reference.float64 import reference
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.sweep.planning.sources import built_in_suite, read_suite
from samebits_daemon.torch_core.packing import to_result
from tests.inquiry.repro.script_writer import ScriptWriter, one_thread
from tests.runner.storages import in_storages

FORWARD, BACKWARD = Check.FORWARD, Check.BACKWARD
TRANSFORMS = ("grad", "vjp", "jvp", "vmap", "vmap_vjp", "vmap_jvp", "vmap_vjp_vjp")
TRANSFORMS += ("vmap_jvp_vjp", "vmap_autograd")
VARIANTS = ("split", "first_row", "last_row", "channels_last", "transposed", "strided")
VARIANTS += ("misaligned", "same_as")

OPINFO = """
import gc, pathlib, sys
gc.disable()
from samebits import Check
from samebits_daemon.sweep.planning.sources import built_in_suite
from tests.inquiry.repro.script_writer import ScriptWriter
writer = ScriptWriter(built_in_suite("opinfo"), pathlib.Path(sys.argv[1]))
for name in sys.argv[2:]:
    print(writer.against_the_runner(name, Check.BACKWARD, sample=-1))
"""

# Each must give the runner's own bits: (suite, workload, check, form).
FAITHFUL = [
    ("quick", "conv2d_grouped", BACKWARD, ""),
    ("quick", "mse_loss", FORWARD, ""),
    ("stress", "max_unpool1d", FORWARD, ""),
    ("stress", "fractional_max_pool2d", FORWARD, ""),
    ("stress", "sparse_bmm", FORWARD, ""),
    ("stress", "resnet_block", BACKWARD, ""),
    *(("random", name, FORWARD, "") for name in ("layouts", "nested", "draws")),
    *(("random", "smooth", Check.TRANSFORMS, name) for name in ("vjp", "vmap_jvp_vjp")),
    *(("random", "grouped", Check.VARIANTS, name) for name in VARIANTS),
]


def mismatch(writer, name, check, variant):
    with one_thread():
        prepared = writer.prepared(writer.cases(name)[0], check)
        pair = pair_named(prepared, check, variant)
        limits = dict.fromkeys(pair.plain(), Limit(1e-6, 256))
        return writer.script(
            prepared,
            check,
            Kind.VARIANT_MISMATCH,
            variant=variant,
            outputs=tuple(limits),
            limits=limits,
        )


def inaccurate(writer, name, check=FORWARD):
    prepared = writer.prepared(writer.cases(name)[0], check)
    wide = reference(prepared, check)
    limits, other = dict.fromkeys(wide, Limit(1e-6, 256)), b"".join(to_result(wide))
    return writer.script(
        prepared, check, Kind.INACCURATE, other=other, outputs=tuple(limits), limits=limits
    )


def gradient(writer, name, check, kind=Kind.GRADCHECK_FAILED):
    prepared = writer.prepared(writer.cases(name)[0], check)
    return writer.script(prepared, check, kind, wrong_input="input 0")


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    own = read_suite(Path(__file__).parent / "workloads" / "random.py")
    suites = (built_in_suite("quick"), built_in_suite("stress"), own)
    made = {suite.name: ScriptWriter(suite, folder) for suite in suites}
    torch.set_float32_matmul_precision("highest")  # as a runner does after the file's import
    return made


@pytest.fixture(scope="module")
def faithful(writers):
    return {key: writers[key[0]].against_the_runner(*key[1:]) for key in FAITHFUL}


@pytest.fixture(scope="module")
def faults(writers):
    writer = writers["random"]
    return {
        **{name: mismatch(writer, "square", Check.TRANSFORMS, name) for name in TRANSFORMS},
        "dual numbers": mismatch(writer, "once", Check.TRANSFORMS, "jvp"),
        "same_as": mismatch(writer, "grouped", Check.VARIANTS, "same_as"),
        "recomputed reference": inaccurate(writer, "off", BACKWARD),
        "stored reference": inaccurate(writer, "narrows"),
        "several right answers": inaccurate(writer, "singular"),
        "captured weights": gradient(writer, "captures", Check.GRADCHECK),
        "complex": gradient(writer, "complex_gradient", Check.GRADCHECK),
        "gradgradcheck": gradient(writer, "square", Check.GRADGRADCHECK),
        "reentrancy": gradient(writer, "restless", Check.GRADCHECK, Kind.NOT_REENTRANT),
        "second reentrancy": gradient(writer, "restless", Check.GRADGRADCHECK, Kind.NOT_REENTRANT),
    }


@pytest.fixture(scope="module")
def broken(writers):
    folders = {why: writers["random"].against_the_runner("fragile", FORWARD) for why in "ab"}
    (folders["a"] / "inputs.pt").write_bytes(b"not a tensor")
    return folders


@pytest.fixture(scope="module")
def opinfo(tmp_path_factory):
    names = (
        "nn.functional.dropout",  # wrapped to seed it
        "nn.functional.triplet_margin_with_distance_loss",  # has an argument that is code
        "linalg.eigh",  # wrapped for its gradients, which are of a part of its output
        "linalg.lu",  # what picks that part has captured the OpInfo itself
        "__getitem__",
    )
    # In a process of its own, since importing OpInfo freezes torch's switches.
    command = [sys.executable, "-c", OPINFO, tmp_path_factory.mktemp("opinfo"), *names]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(names, map(Path, done.stdout.splitlines()), strict=True))


@pytest.fixture(scope="module")
def wrong_statuses(torch_only, faithful, faults, broken, opinfo):
    """Finds the scripts that did not exit with the expected status, and what they printed."""
    scripts = {key: (folder, {}) for key, folder in (faithful | faults | opinfo).items()}
    scripts |= {("mended", key): (folder, {"MENDED": "1"}) for key, folder in faults.items()}
    scripts |= {key: (folder, {"GIVE_UP": "1"}) for key, folder in broken.items()}
    statuses = torch_only.statuses(scripts)
    return lambda keys, expected: {k: statuses[k] for k in keys if statuses[k][0] != expected}


def test_a_script_computes_the_bits_that_a_runner_does(wrong_statuses, faithful):
    assert not wrong_statuses(faithful, 0)


def test_an_opinfo_script_does_so_without_opinfo_or_numpy(wrong_statuses, opinfo):
    assert not wrong_statuses(opinfo, 0)


def test_a_script_shows_its_fault_until_that_is_fixed(wrong_statuses, faults):
    assert not wrong_statuses(faults, 1)
    assert not wrong_statuses([("mended", key) for key in faults], 0)


def test_a_script_holds_only_what_its_finding_needs(faithful, faults):
    def names(folder):
        return {path.name for path in folder.iterdir() if path.suffix in (".pt", ".py")}

    plain = {"repro.py", "inputs.pt"}
    assert names(faults["recomputed reference"]) == plain | {"upstream.pt"}
    assert names(faults["stored reference"]) == plain | {"expected.pt"}
    assert names(faults["several right answers"]) == plain | {"repro_support.py"}
    text = (faithful[FAITHFUL[0]] / "repro.py").read_text()
    assert "workload = partial(torch.nn.functional.conv2d, groups=4)" in text
    assert "samebits" not in text
    assert len(text.splitlines()) < 120


def test_the_data_keeps_strides_aliasing_and_requires_grad(faithful):
    path = faithful["random", "layouts", FORWARD, ""] / "inputs.pt"
    whole, part, expanded, conjugate = torch.load(path, weights_only=True).values()
    assert part.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()
    assert (part.stride(), part.storage_offset(), expanded.stride()) == ((2, 8), 1, (0, 1))
    assert (expanded.requires_grad, whole.requires_grad, conjugate.is_conj()) == (True, False, True)


def test_a_script_that_cannot_run_never_exits_1(wrong_statuses, broken):
    assert not wrong_statuses(broken, 2)
    without_torch = [sys.executable, "-S", "-I", broken["b"] / "repro.py"]
    done = subprocess.run(without_torch, capture_output=True, text=True)
    assert (done.returncode, "No module named 'torch'" in done.stderr) == (2, True)


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | st.text()
    | st.sampled_from([..., slice(1, None, 2), range(3), torch.float16, torch.Size([2])]),
    lambda each: st.lists(each) | st.lists(each).map(tuple) | st.dictionaries(st.text(), each),
    max_leaves=6,
)


@given(st.lists(PLAIN, max_size=2), st.dictionaries(st.text(), PLAIN, max_size=2))
def test_plain_arguments_are_written_as_one_line_that_gives_them_back(args, kwargs):
    spelt = ", ".join(ExpressionWriter(Source()).arguments(args, kwargs))
    assert spelt.isprintable()
    given_back = eval(f"(lambda *a, **k: (list(a), k))({spelt})", {"torch": torch})
    assert repr(given_back) == repr((args, kwargs))


def test_no_file_holds_the_columns_beside_an_input(tmp_path):
    (tmp_path / "column.py").write_text(
        "import samebits, torch\n"
        "table = torch.arange(1.0, 1601).view(16, 100)\n"
        "samebits.workload(inputs=lambda: (table[:, 3],))(torch.neg)"
    )
    writer = ScriptWriter(read_suite(tmp_path / "column.py"), tmp_path)
    (column,) = torch.load(writer.against_the_runner("neg", Check.FORWARD) / "inputs.pt").values()
    assert (column.stride(), column.storage_offset()) == ((100,), 3)
    assert in_storages([column]) == {0, *range(4, 1601, 100)}


@pytest.mark.parametrize("check", [Check.GRADCHECK, Check.GRADGRADCHECK])
def test_a_script_keeps_stopped_values_fixed_as_the_sweep_does(torch_only, tmp_path, check):
    writer = ScriptWriter(read_suite(Path(__file__).parent / "workloads" / "stopped.py"), tmp_path)
    script = gradient(writer, "quantised", check) / "repro.py"
    assert [torch_only.run(script, **each).returncode for each in ({}, {"MENDED": "1"})] == [1, 0]


@pytest.mark.parametrize("name", ["plain", "checkpointed", "reentrant", "two_forms"])
def test_a_script_uses_the_stored_weights_and_not_those_that_its_import_makes(
    torch_only, tmp_path, name
):
    writer = ScriptWriter(read_suite(Path(__file__).parent / "workloads" / "captured.py"), tmp_path)
    assert (
        torch_only.run(writer.against_the_runner(name, Check.BACKWARD) / "repro.py").returncode == 0
    )


@pytest.mark.slow
def test_a_gradcheck_script_keeps_stopped_values_fixed_in_compiled_code(torch_only, tmp_path):
    writer = ScriptWriter(read_suite(Path(__file__).parent / "workloads" / "stopped.py"), tmp_path)
    prepared = writer.prepared(writer.cases("compilable")[0], Check.GRADCHECK, {"compile": True})
    folder = writer.script(prepared, Check.GRADCHECK, Kind.GRADCHECK_FAILED, wrong_input="input 0")
    ran = [torch_only.run(folder / "repro.py", **each) for each in ({}, {"MENDED": "1"})]
    assert [each.returncode for each in ran] == [1, 0], [each.stderr for each in ran]
