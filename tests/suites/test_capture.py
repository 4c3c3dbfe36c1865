"""A capture, however it was edited, makes a node run only tensor ops."""

import re
import sys

import pytest
import torch

from samebits.errors import InvalidRequestError
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.replay import replayed
from samebits_daemon.tracer.replayable import refusal
from tests.capturing import Replay, capturing, edit, index_of, left_out

LIBRARY = """
import torch

@torch.library.custom_op("{name}::twice", mutates_args=())
def twice(x: torch.Tensor, how: str) -> torch.Tensor:
    return x * 2

@torch.library.custom_op("{name}::write_file", mutates_args=())
def write_file(x: torch.Tensor, to: str) -> torch.Tensor:
    open(to, "w").close()
    return x.clone()
"""


@pytest.fixture
def folder(tmp_path):
    x = torch.ones(4)
    with capturing(tmp_path / "step"):
        x.neg()
    return tmp_path / "step"


def with_op(folder, **fields):
    edit(folder, lambda index: index["ops"][0].update(fields))
    return Replay(folder)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The name of an installed module with custom ops. It has not been imported."""
    name = re.sub(r"\W", "_", f"ops_{tmp_path.name}")
    (tmp_path / f"{name}.py").write_text(LIBRARY.format(name=name))
    monkeypatch.syspath_prepend(tmp_path)
    return name


@pytest.mark.parametrize(
    ("op", "why"),
    [
        ("aten.from_file.default", "may use a file"),
        ("aten.from_file.out", "may use a file"),
        ("aten.save.default", "is not a tensor op"),
        ("aten._print.default", "is not a tensor op"),
        ("aten.manual_seed.default", "is not a tensor op"),
        ("aten.as_strided.default", "is not a tensor op"),
        ("aten.empty.memory_format", "is not a tensor op"),
        ("aten.set_.source_Storage", "is not a tensor op"),
        ("prim.PythonOp.default", "is internal to torch"),
        ("debugprims.load_tensor.default", "is internal to torch"),
        ("c10d.allreduce_.default", "is internal to torch"),
        ("_c10d_functional.all_reduce.default", "is internal to torch"),
        ("profiler._record_function_enter.default", "is internal to torch"),
        ("higher_order.cond.default", "is internal to torch"),
    ],
)
def test_other_ops_are_refused_before_anything_runs(folder, op, why):
    with pytest.raises(InvalidRequestError, match=f"it names {op}, which {why}"):
        with_op(folder, op=op, library="torch")


def test_every_op_that_torch_has_outside_aten_is_refused():
    """If a new torch fails this, add its namespace to `tracer/replayable.py`."""
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        if namespace != "aten" and "/tests/" not in (dump := torch._C._dispatch_dump(name)):
            packet, _, overload = rest.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            assert refusal(op) or not re.search(r"debug: registered at /(pytorch|__w)", dump), name


@pytest.mark.parametrize("op", ["aten.op_of_next_year.default", "aten.__class__.__init__"])
def test_an_op_that_this_torch_lacks_is_unsupported(folder, op):
    with pytest.raises(UnsupportedError, match=f"has no {op} here"):
        with_op(folder, op=op)("neg")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tensors": [{"type": "dense", "storage": 0, "shape": [5], "strides": [1]}]}, "beyond"),
        (
            {"tensors": [{"type": "dense", "storage": 0, "shape": [5], "strides": [2**62]}]},
            "beyond",
        ),
        ({"tensors": [{"type": "dense", "storage": 1, "shape": [], "strides": []}]}, "damaged"),
        ({"args": [{"tensor": 3}]}, "damaged"),
        ({"args": [{"pickle": "x"}]}, "is no argument"),
        ({"args": [{"torch": "load"}]}, "no dtype or layout named 'load'"),
        ({"storages": [{"dtype": "hub", "bytes": 16}]}, "no dtype or layout named 'hub'"),
    ],
)
def test_bad_arguments_are_refused(folder, fields, message):
    with pytest.raises((InvalidRequestError, UnsupportedError), match=message):
        with_op(folder, **fields)("neg")


def test_a_custom_op_is_captured_with_its_library(tmp_path, library):
    module, x = __import__(library), torch.ones(2)
    with capturing(tmp_path / "step"):
        module.twice(x, "fast"), module.twice(x, "a/b"), module.write_file(x, str(tmp_path / "f"))
    (op,) = index_of(tmp_path / "step").ops
    assert (op.name, op.library) == (f"{library}.twice", library)
    assert [*left_out(tmp_path / "step").values()] == [
        "takes text that is not a plain word",
        "may use a file",
    ]


def test_a_custom_op_is_replayed_only_where_its_library_is(folder, library, tmp_path):
    fields = {"op": f"{library}.twice.default", "args": [{"tensor": 0}, "fast"]}
    with pytest.raises(UnsupportedError, match="needs absent_library, which is not installed"):
        with_op(folder, **fields, library="absent_library")("neg")
    assert library not in sys.modules
    assert with_op(folder, **fields, library=library)("neg").tolist() == [2] * 4

    with pytest.raises(InvalidRequestError, match="not a plain word"):
        with_op(folder, args=[{"tensor": 0}, "/etc"])
    with pytest.raises(InvalidRequestError, match="may use a file"):
        with_op(folder, op=f"{library}.write_file.default", args=[{"tensor": 0}, "word"])


@pytest.mark.parametrize("module", ["marks", "marks.inner", "marks.__main__", "this"])
def test_a_module_that_does_not_define_the_op_is_not_imported(
    folder, tmp_path, monkeypatch, module
):
    (tmp_path / "marks").mkdir()
    mark = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    (tmp_path / "marks/__init__.py").write_text(mark)
    (tmp_path / "marks/inner.py").write_text(mark + LIBRARY.format(name="other"))
    (tmp_path / "marks/__main__.py").write_text(mark + LIBRARY.format(name="marks"))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UnsupportedError):
        with_op(folder, op="marks.twice.default", library=module)("neg")
    assert not (tmp_path / "ran").exists()
    assert module not in sys.modules


def test_arguments_that_were_on_the_host_go_back_there(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda _: "host")
    x = torch.ones(1)
    given = replayed(lambda *a, **k: (a, k), (1, "steps"), (), x, [x, None], steps=x, op=x)
    assert given == ((x, ["host", None]), {"steps": "host", "op": x})


@pytest.mark.parametrize(("device", "error"), [("cuda", UnsupportedError), ("cpu", RuntimeError)])
def test_only_another_kind_of_device_may_reject_an_op(folder, device, error):
    widening = {"op": "aten._softmax.default", "args": [{"tensor": 0}, 0, True]}
    with pytest.raises(error, match="half to float conversion is not supported on CPU"):
        with_op(folder, **widening, device=device)("neg")
