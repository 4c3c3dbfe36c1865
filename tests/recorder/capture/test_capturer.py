"""What a capture holds of a step."""

import inspect

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from samebits_daemon.recorder.capture.arguments import Arguments
from samebits_daemon.torch_core.ops import OpMode, outputs_of, tensors_in
from tests.capturing import Replay, capturing, index_of, left_out, names, same_bits

aten = torch.ops.aten


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "step"


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().mean((2, 3)))


class Results(OpMode):
    """Keeps a copy of what each op returns or writes."""

    def __init__(self):
        super().__init__()
        self.by_op = {}

    def run(self, op, args, kwargs):
        result = op(*args, **kwargs)
        with torch._C._DisableTorchDispatch():
            made = [each.detach().clone() for each in outputs_of(op, args, kwargs, result)]
        self.by_op.setdefault(str(op), []).append(made)
        return result


@pytest.mark.parametrize("kind", ["foreach", "fused", "plain"])
def test_every_op_of_a_step_replays_to_the_bits_that_the_job_got(folder, kind):
    model, x = Net(), torch.randn(4, 2, 6, 6).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), **{} if kind == "plain" else {kind: True})

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(x), torch.tensor([0, 1, 2, 0]))
        loss.backward()
        optimizer.step()

    step()
    with Results() as job, capturing(folder):
        step()

    replay, ops = Replay(folder), {op.name: op for op in index_of(folder).ops}
    for name, op in ops.items():
        sample = replay.sample(name)
        with Results() as again:
            replay.workloads[name].function(None, None)(sample)
        assert any(same_bits(again.by_op[op.op][0], each) for each in job.by_op[op.op]), name
    update = {"foreach": "_foreach_addcdiv_", "fused": "_fused_adamw_", "plain": "addcdiv_"}[kind]
    assert {"convolution@conv", "mm@head:backward", f"{update}:optimiser"} <= ops.keys()
    assert (ops["addmm@head"].dtype, ops[f"{update}:optimiser"].dtype) == ("bfloat16", "float32")
    line = f"test_capturer.py:{inspect.getsourcelines(Net.forward)[1] + 1}"
    assert ops["addmm@head"].source.endswith(line)
    assert ops["mm@head:backward"].source.endswith(line)
    assert left_out(folder) == {}


def test_a_signature_is_saved_once_with_its_first_values(folder):
    a, b, turned = torch.randn(4, 4), torch.randn(4, 4), torch.randn(4, 4).T
    half, shifted = a.bfloat16(), torch.randn(17)[1:].view(4, 4)
    with capturing(folder):
        a * 2.0, b * 3.0, turned * 2.0, half * 2.0, shifted * 2.0, a.sum(0), a.sum(1)
        a * a, a * b, a.view(16), a[0, 0].item(), torch.empty(3)
    calls = {op.name: op.calls for op in index_of(folder).ops}
    assert calls == {"mul": 2, "sum": 1, "sum#2": 1} | {f"mul#{n}": 1 for n in range(2, 7)}
    assert same_bits(Replay(folder)("mul"), a * 2.0)


def test_equal_tensors_are_saved_once(folder):
    x = torch.randn(100)
    copy = x.clone()
    with capturing(folder):
        x.sin(), copy.cos(), x.view(10, 10).T.tanh()
    assert [each.stat().st_size for each in (folder / "tensors").iterdir()] == [400]


views = st.tuples(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3), st.integers(0, 200)
)


@settings(max_examples=60)
@given(st.lists(views, min_size=1, max_size=3), st.sampled_from([torch.int16, torch.complex64]))
def test_views_keep_their_layout_and_overlap_and_nothing_else_is_saved(forms, dtype):
    storage = torch.arange(1, 400).to(dtype)
    tensors = [
        storage.as_strided([size for size, _ in dims], [step for _, step in dims], offset)
        for dims, offset in forms
    ]
    arguments = Arguments(aten._foreach_neg.default, (tensors,), {})
    flats = [span.values() for span in arguments.spans]
    places = {}
    for tensor, entry in zip(tensors, arguments.tensors, strict=True):
        flat, form = flats[entry["storage"]], (entry["shape"], entry["strides"], entry["offset"])
        rebuilt = flat.as_strided(*form)
        assert torch.equal(rebuilt, tensor)
        assert rebuilt.stride() == tensor.stride()
        assert not tensor.numel() or rebuilt.storage_offset() % 64 == tensor.storage_offset() % 64
        indices = torch.arange(len(flat)).as_strided(*form).flatten().tolist()
        for value, index in zip(tensor.flatten().tolist(), indices, strict=True):
            assert places.setdefault(value, (entry["storage"], index)) == (entry["storage"], index)
    assert {value for flat in flats for value in flat.tolist()} - {0} == places.keys()


def test_memory_that_an_op_only_overwrites_is_not_saved(folder):
    secret, x = torch.full((64,), 7.0), torch.ones(64)
    targets = secret.clone(), secret.clone()
    with capturing(folder):
        targets[0].copy_(x), torch.neg(x, out=targets[1]), torch.zeros_like(secret)
    assert [each.read_bytes() for each in (folder / "tensors").iterdir()] == [x.numpy().tobytes()]
    assert same_bits([*map(Replay(folder), names(folder))], [x, -x, torch.zeros(64)])


def test_sparse_and_conjugate_tensors_and_the_default_dtype(folder):
    coo, z = torch.eye(3).to_sparse(), torch.randn(3, 3, dtype=torch.complex64)
    dense = torch.randn(3, 3)
    torch.set_default_dtype(torch.float64)
    try:
        with capturing(folder):
            made = [dense + coo, z.conj() @ z, torch.ones(2), z * 1j]
    finally:
        torch.set_default_dtype(torch.float32)
    assert same_bits([*map(Replay(folder), names(folder))], made)


def test_in_inference_mode_whole_ops_are_saved_but_not_views(folder):
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    with torch.inference_mode(), capturing(folder):
        y = layer(x.reshape(1, 2, 4).contiguous().to(torch.float32)).mT.reshape(8)
    assert names(folder) == ["linear@Linear", "reshape"]
    assert same_bits(Replay(folder)("reshape"), y)


def test_only_an_op_that_really_drew_is_random(folder):
    own, q = torch.Generator(), torch.randn(1, 1, 4, 8)
    with capturing(folder):
        torch.rand(3, generator=own), nn.functional.scaled_dot_product_attention(q, q, q)
    assert [op.draws for op in index_of(folder).ops] == [True, False]
    assert Replay(folder)("rand").shape == (3,)


def test_outputs_that_a_kernel_need_not_write_are_dropped(folder):
    weight, ids = torch.randn(5, 2), torch.tensor([[0, 1], [2, 2]])
    with capturing(folder):
        sums = nn.functional.embedding_bag(ids, weight, mode="sum")
    assert same_bits(list(tensors_in(Replay(folder)(names(folder)[-1]))), [sums])


def test_each_set_of_flags_is_saved(folder):
    x, threads = torch.randn(2, 2), {"threads": torch.get_num_threads()}
    try:
        with capturing(folder):
            x @ x
            torch.set_deterministic_debug_mode(1)
            torch.set_float32_matmul_precision("high")
            x @ x
    finally:
        torch.set_deterministic_debug_mode(0)
        torch.set_float32_matmul_precision("highest")
    index = index_of(folder)
    changed = {"deterministic": True, "warn_only": True, "matmul_precision": "high"}
    assert [index.flags[op.flags] for op in index.ops] == [threads, threads | changed]


def test_what_is_not_data_is_left_out_and_named(folder, tmp_path):
    (file := tmp_path / "table").write_bytes(bytes(16))
    nested = torch.nested.as_nested_tensor([torch.ones(2), torch.ones(3)])
    with capturing(folder):
        torch.from_file(str(file), size=4, dtype=torch.float32).neg(), nested.relu()
        with pytest.raises(RuntimeError):
            torch.ones(2) + torch.ones(3)
    assert names(folder) == ["neg", "ones", "ones#2"]
    assert left_out(folder) == {"from_file": "may use a file", "relu": "takes a nested tensor"}


@settings(max_examples=25)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=8, unique=True), st.integers(16, 100))
def test_the_largest_ops_make_room_for_the_others(tmp_path_factory, kibibytes, most):
    folder = tmp_path_factory.mktemp("step")
    tensors = [torch.randn(size * 256) for size in [*kibibytes, 0]]
    tensors[-1] = torch.ones(1)
    with capturing(folder, most * 1024):
        [each.neg() for each in tensors]
    index = index_of(folder)
    kept = [sum(op.files.values()) for op in index.ops]
    gone = [each.bytes for each in index.left_out]
    assert sorted(kept + gone) == sorted(each.nbytes for each in tensors)
    assert size_of(folder) <= most * 1024
    assert not gone or (max(kept) < min(gone) and size_of(folder) + min(gone) > (most - 1) * 1024)


def test_a_long_list_keeps_each_shape(folder):
    shapes = [(100,)] * 40 + [(7,), (50_000,)]
    lists = [[torch.rand(shape) + 1 for shape in shapes] for _ in range(3)]
    steps = torch.arange(1.0, 43.0)
    with capturing(folder, 2**16):
        results = torch._foreach_addcdiv(*lists, steps)
    replayed = Replay(folder)("_foreach_addcdiv")
    assert same_bits(replayed, [*results[:6], results[40]])
    assert "keeps 7 of the 42 tensors" in left_out(folder)["_foreach_addcdiv"]


def test_the_job_gets_the_same_bits_and_random_numbers(folder):
    def job():
        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
        model(torch.randn(5, 3)).sum().backward()
        return [each.grad for each in model.parameters()], torch.rand(2)

    with capturing(folder):
        captured = job()
    assert same_bits(captured, job())
    assert not any(name.startswith("uniform_") for name in names(folder))  # which initialises
