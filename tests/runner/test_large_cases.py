"""Large storages are stored once and mapped, and no call can harm the file or the next call."""

import ctypes
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits import Check, Status
from samebits_daemon import messages as m
from samebits_daemon.runner.case.freezing import freeze
from samebits_daemon.runner.case.inputs import FrozenInputs
from samebits_daemon.runner.case.large_storages import DeviceCopy
from samebits_daemon.tensors import container
from samebits_daemon.torch_core.views import View
from tests.runner.large_cases import Runner, _small_is_large  # noqa: F401

CPU = torch.device("cpu")
MODEL = """
model = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 512)).eval()
inputs = lambda: (torch.randn(2, 512),)
samebits.workload(inputs=inputs, name="model")(model)
samebits.workload(inputs=inputs, name="twice")(lambda x: 2 * model(x))
"""
WEIGHTS = 2 * 512 * 512 * 4


def file_behind(tensor):
    for row in map(str.split, Path("/proc/self/maps").read_text().splitlines()):
        start, end = (int(each, 16) for each in row[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return Path(row[5]).name if row[5:] else ""
    raise LookupError("it is not in this process's memory")


def opened(runner, case):
    return FrozenInputs(runner.store.get(case.inputs_file), runner.store)


def test_weights_are_stored_once_for_every_workload_dtype_and_edit(tmp_path):
    runner = Runner(tmp_path, MODEL)
    cases = [runner.case("model", dtype) for dtype in ("", "bfloat16", "float16", "float64")]
    cases += [runner.case("twice"), Runner(tmp_path, MODEL + "# edited").case("model")]
    assert len({case.id for case in cases}) == 6
    assert len({case.large.storages for case in cases}) == 1
    large = [size for size in runner.store.sizes().values() if size > 600_000]
    assert sum(large) == WEIGHTS
    assert [round(case.size / WEIGHTS, 1) for case in cases[:4]] == [1, 0.5, 0.5, 2]


@pytest.mark.parametrize("dtype", ["", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("special", ["1.0", "torch.nan", "1e-40"])
def test_split_inputs_are_the_same_inputs_as_those_in_one_file(tmp_path, dtype, special):
    source = f"""
def inputs():
    table = torch.randn(700, 301)
    table[3, 4] = {special}
    return table.T, table[5:, ::2], torch.randn(600, 300)[100:, 7:], torch.arange(99_999), 3
samebits.workload(inputs=inputs, name="views")(lambda *x: x)
"""
    runner = Runner(tmp_path, source)
    split = runner.case("views", dtype)
    (whole,) = freeze(
        *runner.worker._workload("large", "views"), dtype, lambda p: runner.store.put(*p)
    )
    assert (split.inputs, split.dtype, whole.large) == (whole.inputs, whole.dtype, None)
    headers = (container.whole_header(runner.store.get(c.inputs_file)) for c in (split, whole))
    assert next(headers) == next(headers)
    ours, theirs = (opened(runner, case).fresh(CPU)[0].args for case in (split, whole))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert ours[0].untyped_storage() is ours[1].untyped_storage()
    # Values that another CPU might convert to other bits are stored as they were converted.
    table = container.large_buffers(container.unpack(runner.store.get(split.inputs_file))[0])[0]
    assert (table.file != table.digest) == (special == "1.0" and "float" in dtype)


def test_each_call_maps_the_stored_file_and_so_does_the_imported_model(tmp_path):
    runner = Runner(tmp_path, MODEL)
    case = runner.case("model")
    weight = opened(runner, case).fresh(CPU)[0].state["0.weight"]
    assert file_behind(weight) in case.large.storages
    model = runner.worker._workload("large", "model")[1].captured.modules[""]
    assert file_behind(model[0].weight) not in case.large.storages
    runner.observe(case)
    assert file_behind(model[0].weight) == file_behind(weight)
    assert runner.case("model") == case


@pytest.mark.parametrize("dtype", ["", "bfloat16"])
@pytest.mark.parametrize(
    "write",
    [
        "w[7, 7] += 1",
        "ctypes.c_uint8.from_address(w.data_ptr() + 9001).value ^= 16",
        "w.resize_(600, 512)[512:] = 0",
    ],
    ids=["by an op", "a flipped bit", "resized"],
)
def test_a_write_is_reported_and_reaches_neither_the_file_nor_the_next_call(tmp_path, write, dtype):
    source = f"""
@samebits.workload(inputs=lambda: (torch.randn(512, 512), torch.randn(512, 512)))
def writes(w, untouched):
    {write}
    return w.double().sum()
"""
    runner = Runner(tmp_path, source)
    case = runner.case("writes", dtype)
    runs = runner.observe(case)
    assert len(runs.digests) == 1
    names = " ".join(runner.outputs(runs.digests[0]))
    assert ("input 0" in names, "input 1" in names) == (True, False)
    assert all(map(runner.store.is_whole, case.files))


def test_a_file_that_changes_during_a_task_gives_no_result_and_is_frozen_again(tmp_path):
    source = """
import pathlib
damage = []

@samebits.workload(inputs=lambda: (torch.randn(512, 512),))
def reads(w):
    while damage:
        with open(damage.pop(), "r+b") as file:
            file.write(b"oops")
    return w.sum()
"""
    runner = Runner(tmp_path, source)
    case = runner.case("reads")
    good = runner.observe(case)
    module = sys.modules[f"samebits_suite_{runner.worker._suites['large'][0].digest}"]
    module.damage.append(runner.store.path(case.large.storages[0]))
    for words in ("does not match its digest", "is missing"):
        result = runner.result(m.Observe(case, Check.FORWARD, 3, True))
        assert result.status is Status.LOST
        assert words in result.reason
    assert runner.case("reads") == case
    assert runner.observe(case) == good


def test_freezing_replaces_a_damaged_file_that_another_case_stored(tmp_path):
    runner = Runner(tmp_path, MODEL)
    Path(runner.store.path(runner.case("model").large.storages[0])).write_bytes(b"cut short")
    assert len(runner.observe(runner.case("twice")).digests) == 1


def test_too_large_a_case_is_refused_with_the_sizes_and_is_not_written(tmp_path):
    runner = Runner(tmp_path, MODEL, largest_case=3 << 19)
    refused = runner.result(m.Freeze("large", "model", ""))
    assert refused.status is Status.UNSUPPORTED
    assert refused.reason == "its inputs take 2.01 MiB, and a runner on this node can hold 1.5 MiB"
    assert not runner.stored_bytes()
    assert runner.case("model", "bfloat16").size < 3 << 19


def test_a_card_that_is_too_small_refuses_before_anything_is_loaded(tmp_path, monkeypatch):
    runner = Runner(tmp_path, MODEL)
    case = runner.case("model")
    monkeypatch.setattr("samebits_daemon.runner.case.open_inputs.device_memory", lambda _: 3 << 20)
    runner.observe(case)
    lost = replace(case, large=replace(case.large, file="0" * 32))
    assert runner.result(m.Observe(lost, Check.BACKWARD, 3, True)).reason == (
        "its inputs take 2.01 MiB and their gradients as much again, and the device has 3 MiB"
    )


def test_a_cards_copy_is_used_again_only_if_it_is_free_and_unchanged():
    frozen, copy, uploads = torch.randn(100_000), DeviceCopy(), []

    def take():
        flat = copy.take(lambda: uploads.append(1) or frozen.clone())
        assert torch.equal(flat, frozen)
        return flat

    take()
    view = take()[5:]
    assert len(uploads) == 1
    assert take().untyped_storage() is not view.untyped_storage()
    assert len(uploads) == 2
    for byte in (0, 123_457, 399_999):
        flat = take()
        ctypes.c_uint8.from_address(flat.data_ptr() + byte).value ^= 1
        assert not copy.is_unchanged(flat.untyped_storage())
        del flat
    take()
    assert len(uploads) == 5


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=3), st.integers(0, 1))
def test_a_view_that_covers_a_storage_holds_each_element_once(dimensions, offset):
    view = View([size for size, _ in dimensions], [step for _, step in dimensions], offset)
    places = torch.arange(100).as_strided(*view).flatten().sort().values.tolist()
    if places:
        assert view.covers(view.end) == (places == list(range(view.end)))
