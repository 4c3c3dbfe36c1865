import math
from functools import reduce
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits_daemon.model.dtypes import EVERY
from samebits_daemon.runner.case.inputs import FrozenInputs, pack_inputs
from samebits_daemon.suites.workload import Sample
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.torch_core.packing import to_result
from tests.runner.storages import in_storages

CPU = torch.device("cpu")
DTYPES = [getattr(torch, name) for name in EVERY]
VIEWS = [
    lambda t: t.transpose(0, -1),
    lambda t: t[1:],
    lambda t: t[..., ::2],
    lambda t: t[:1].expand(3, *t.shape[1:]) if len(t) else t,
    lambda t: t[:0],
    lambda t: t.conj(),
]


def frozen(*args, **kwargs):
    return FrozenInputs(b"".join(pack_inputs(Sample(args, kwargs))[0]))


def thawed(*args):
    return frozen(*args).fresh(CPU)[0].args


def bits(tensor):
    plain = tensor.conj() if tensor.is_conj() else tensor
    size = plain.element_size()
    raw = torch.empty(0, dtype=torch.uint8).set_(plain.untyped_storage())
    steps = [step * size for step in plain.stride()]
    each = raw.as_strided((*plain.shape, size), (*steps, 1), plain.storage_offset() * size)
    return tensor.is_conj(), each.tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=EVERY)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@settings(max_examples=20)
@given(st.lists(st.sampled_from(VIEWS), max_size=4), st.booleans(), st.randoms())
def test_any_view_of_any_dtype_comes_back_with_its_bits_strides_and_alignment(
    dtype, views, scalar, random
):
    # Runs of these bytes make infinities, subnormals, both zeros and NaNs of many payloads.
    some = [0, 1] if dtype is torch.bool else [0, 1, 0x7F, 0x80, 0xF8, 0xFF]
    raw = Random(random.getrandbits(32)).choices(some, k=4 * 5 * 6 * dtype.itemsize)
    tensor = torch.tensor(raw, dtype=torch.uint8).view(dtype).view(4, 5, 6)
    for view in views:
        tensor = view(tensor)
    tensor = tensor[-1, -1, -1] if scalar and tensor.numel() else tensor
    (copy,) = thawed(tensor)
    assert (copy.dtype, copy.shape, copy.stride()) == (dtype, tensor.shape, tensor.stride())
    assert bits(copy) == bits(tensor)
    result = b"".join(to_result({"x": copy}))
    assert result == b"".join(to_result({"x": tensor}))
    output = unpack_result(result)["x"]
    assert (getattr(torch, output.dtype), output.shape) == (dtype, tensor.shape)
    assert output.values().size == tensor.numel() * (1 + dtype.is_complex)
    if tensor.numel():
        assert copy.data_ptr() % 64 == tensor.data_ptr() % 64


def test_every_call_gets_its_own_copy_in_which_aliases_still_alias():
    base = torch.zeros(4)
    inputs = frozen(base, base[2:], base)
    whole, tail, same = inputs.fresh(CPU)[0].args
    tail += 1
    assert whole.tolist() == [0, 0, 1, 1]
    assert same is whole
    assert inputs.fresh(CPU)[0].args[0].tolist() == [0, 0, 0, 0]


def test_a_slice_freezes_without_the_rest_of_its_storage():
    assert len(b"".join(pack_inputs(Sample((torch.zeros(1_000_000)[500_000:500_010],)))[0])) < 1000


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64, torch.int16])
@given(st.lists(st.lists(st.sampled_from(VIEWS), max_size=3), min_size=1, max_size=2))
@settings(max_examples=25)
def test_nothing_is_frozen_but_the_elements_of_the_views(dtype, chains):
    table = torch.arange(1, 121).to(dtype).view(4, 5, 6)
    views = [reduce(lambda tensor, view: view(tensor), chain, table)[..., 1:] for chain in chains]
    assert in_storages(thawed(*views)) - {0} == {x for v in views for x in v.flatten().tolist()}


def test_inputs_that_were_stored_with_their_whole_span_leave_without_it(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("samebits_daemon.runner.case.inputs.zeroed_outside", lambda flat, _: flat)
        stored = frozen(torch.arange(1.0, 13).view(3, 4)[:, 1])
    assert len(in_storages(stored.fresh(CPU)[0].args)) == 10
    assert in_storages(stored.by_name()[1].values()) == {0, 2, 6, 10}


def test_plain_values_keep_their_types():
    plain = (1, True, -0.0, math.inf, 1j, "é", None, [(1,), {2: "x"}], slice(1, None), ...)
    plain += (torch.Size([2]), torch.bfloat16, torch.channels_last, range(3))
    assert repr(thawed(*plain)) == repr(plain)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_comes_back_sparse(layout):
    (copy,) = thawed(torch.eye(3).to_sparse(layout=layout))
    assert copy.layout == layout
    assert torch.equal(copy.to_dense(), torch.eye(3))


def test_tensors_that_require_gradients_are_named_leaves():
    one = torch.ones(2, requires_grad=True)
    _, leaves = frozen(torch.ones(1), [one * 2], weight=one).fresh(CPU)
    assert list(leaves) == ["input 1[0]", "input weight"]
    assert all(leaf.is_leaf and leaf.requires_grad for leaf in leaves.values())


def test_what_cannot_be_frozen_is_named():
    with pytest.raises(TypeError, match=r"input 1\[0\] is a function, which cannot be frozen"):
        frozen(1, [lambda: 0])
