import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from samebits_daemon.model.dtypes import EVERY
from samebits_daemon.tensors.blob_store import BlobStore, DamagedTensorError, digest_of
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import Output, pack_result, unpack_result
from tests.tensors.arrays import result


def digest(*args, **kwargs):
    return digest_of(pack_result(result(*args, **kwargs)))


def test_a_digest_covers_order_shape_dtype_and_the_sign_of_zero():
    results = [([0, 1],), ([1, 0],), ([[0, 1]],), ([-0.0, 1],), ([0, 1], "float64")]
    assert len({digest(*each) for each in results}) == len(results)
    assert digest([0], "float32") != digest([0], "int32")


@pytest.mark.parametrize("dtype", EVERY)
@settings(max_examples=20)
@given(st.lists(st.sampled_from([0, 1, 0x7F, 0x80, 0xF8, 0xFF]), max_size=6))
def test_any_bits_of_any_dtype_read_back_but_for_the_payloads_of_nans(dtype, pattern):
    data = bytes(byte & 1 if dtype == "bool" else byte for byte in pattern) * 16
    numbers = Output(dtype, (), data).values()
    output = Output(dtype, (numbers.size // (1 + dtype.startswith("complex")),), data)
    blob = b"".join(pack_result({"x": output}))
    stored = unpack_result(blob)
    assert b"".join(pack_result(stored)) == blob
    with np.errstate(invalid="ignore"):
        nans = numbers != numbers
        assert (np.isnan(stored["x"].values()) == nans).all()
    assert stored["x"].values()[~nans].tobytes() == numbers[~nans].tobytes()
    assert [each.differing for each in distance(stored, {"x": output})] == [0]


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
def test_all_nans_are_one_value(dtype):
    plain = np.array([np.nan, 1], dtype)
    odd = plain.copy()
    odd.view(f"u{odd.itemsize}")[0] |= 1 | 1 << odd.itemsize * 8 - 1
    assert odd.tobytes() != plain.tobytes()
    assert digest(odd, dtype) == digest(plain, dtype)


@given(arrays("float32", array_shapes(min_side=0, max_side=5)))
def test_a_result_reads_back_at_no_distance_from_itself(values):
    stored = unpack_result(b"".join(pack_result(result(values))))
    (difference,) = distance(stored, result(values))
    assert (difference.max_abs, difference.differing, difference.size) == (0, 0, values.size)


def test_a_distance_says_how_much_and_where():
    (found,) = distance(result([[1, 2], [3.5, 4]]), result([[1, 2.25], [3, -0.0 + 4]], "float64"))
    assert (found.max_abs, found.index, found.differing, found.scale) == (0.5, (1, 0), 2, 4)


@pytest.mark.parametrize(
    ("ours", "reference", "expected"),
    [
        (math.inf, 1e6, 0),  # rightly overflowed float16
        (math.inf, 1.0, math.inf),
        (65504, 1e6, math.inf),
        (math.nan, math.nan, 0),
        (math.nan, math.inf, math.inf),
        (-math.inf, math.inf, math.inf),
        (1.0, math.nan, math.inf),
    ],
)
def test_a_nan_or_infinity_on_one_side_only_is_infinitely_far(ours, reference, expected):
    (found,) = distance(result([ours, 2], "float16"), result([reference, 2], "float64"))
    assert (found.max_abs, found.scale) == (expected, 2)


def test_large_integers_that_share_a_float_still_differ():
    (found,) = distance(result([2**60], "int64"), result([2**60 + 1], "int64"))
    assert found.differing == 1


def test_other_shapes_and_other_outputs_are_infinitely_far():
    assert distance(result([1]), result([1, 1]))[0].remark == "shape [1] for [2]"
    assert [d.max_abs for d in distance(result([1]), result([1], name="b"))] == [math.inf] * 2


def test_a_damaged_file_is_refused_and_can_be_stored_again(tmp_path):
    blob_store = BlobStore(tmp_path)
    name = blob_store.put(b"ab", b"c")
    next(tmp_path.rglob(name)).write_bytes(b"abd")
    with pytest.raises(DamagedTensorError, match="does not match its digest"):
        blob_store.get(name)
    assert name not in blob_store
    assert blob_store.get(blob_store.put(b"abc")) == b"abc"
