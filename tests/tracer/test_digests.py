"""Digests see every bit and the order. Sketches estimate distances."""

import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits_daemon.tracer.digests import Digests, _column_sums

DTYPES = (torch.uint8, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.complex128)
# Around a row, around the largest tensor that is copied, and large.
SIZES = (1, 3, 1023, 1024, 1025, 16 * 1024, 16 * 1024 + 1, 600_001)


def results(*tensors):
    digests = Digests()
    tickets = [digests.add(tensor, sketch=True) for tensor in tensors]
    found = digests.send().results()
    return [(found.digests[ticket], found.sketches.get(ticket)) for ticket in tickets]


def digests_of(*tensors):
    return [digest for digest, _ in results(*tensors)]


def noise(size, dtype, seed):
    data = random.Random(seed).randbytes(size * dtype.itemsize)
    return torch.frombuffer(bytearray(data), dtype=dtype)


@given(st.sampled_from(DTYPES), st.sampled_from(SIZES), st.integers(0), st.integers(0))
def test_any_flipped_bit_changes_the_digest(dtype, size, seed, place):
    x = noise(size, dtype, seed)
    y, (byte, bit) = x.clone(), divmod(place % (8 * x.nbytes), 8)
    y.view(torch.uint8)[byte] ^= 1 << bit
    one, other, again = digests_of(x, y, x.clone())
    assert one == again != other


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("size", [64, 40_000])
def test_no_pair_of_flipped_signs_or_swapped_values_goes_unseen(dtype, size):
    x = torch.ones(size, dtype=dtype)
    x[::2] = -1
    places = [0, 1, 2, 3, 7, 15, 33, size // 2 + 3, size - 1]
    changed = [x, -x, x.roll(1) * 2]
    for pair in ([i, j] for i in places for j in places if i < j):
        changed.append(x.clone())
        changed[-1][pair] *= -1
    assert len(set(digests_of(*changed))) == len(changed)


@pytest.mark.parametrize("size", [2048, 64 * 1024])
def test_swapped_rows_and_added_zeros_change_the_digest(size):
    x = noise(size, torch.float32, 0).view(-1, 1024)
    zeros = [torch.zeros(size), torch.zeros(size + 1), torch.zeros(size, dtype=torch.int32)]
    assert len(set(digests_of(x, x.flip(0), *zeros))) == 5


@given(st.sampled_from(DTYPES), st.sampled_from([(3, 5), (130, 129)]), st.integers(0, 3))
def test_a_digest_depends_on_neither_layout_nor_neighbours(dtype, shape, offset):
    x = noise(math.prod(shape), dtype, 0).view(shape)
    shifted = torch.cat([noise(offset + 1, dtype, 1), x.flatten()])[offset + 1 :]
    strided = torch.stack([x, x], -1)[..., 1]
    crowd = [noise(5000, dtype, seed) for seed in range(60)]  # more than one buffer holds
    found = digests_of(*crowd, x.t().contiguous().t(), shifted, strided)[-3:]
    assert found == digests_of(x) * 3


def test_a_cpus_faster_column_sums_are_those_that_a_card_takes():
    matrix = noise(301 * 509, torch.int64, 0).view(301, 509)
    assert _column_sums(matrix).equal(matrix.sum(0))


def test_digests_are_those_that_stored_recordings_hold():
    tensors = (torch.arange(5), torch.arange(20_000.0), torch.arange(70).bfloat16())
    assert digests_of(*tensors) == [0xDFEFB7F00F54E105, 0x867CB95A22C591A1, 0x97C3165601CB69B4]


@pytest.mark.parametrize("size", [1, 100, 5000, 300_000])
@pytest.mark.parametrize("share", [1e-4, 1e-2])
def test_sketches_estimate_a_relative_difference_within_a_factor_of_ten(size, share):
    generator = torch.Generator().manual_seed(size)
    estimates = []
    for _ in range(20):
        x, error = torch.randn(2, size, generator=generator)
        (_, (norm, *ours)), (_, (_, *theirs)) = results(
            x, x + error * share * x.norm() / error.norm()
        )
        estimates.append(math.dist(ours, theirs) / math.sqrt(len(ours)) / norm / share)
    assert 0.5 < sorted(estimates)[10] < 2
    assert sum(0.1 < each < 10 for each in estimates) >= 19


def test_a_tensor_of_tiny_values_has_a_norm():
    ((_, (norm, *_)),) = results(
        torch.randn(100, generator=torch.Generator().manual_seed(0)) * 1e-30
    )
    assert 1e-30 < norm < 1e-28


@pytest.mark.parametrize("size", [3000, 300_000])
def test_a_mask_of_infinities_leaves_the_rest_of_the_sketch(size):
    x = torch.ones(size)
    x[:10] = -math.inf
    ((_, sketch),) = results(x)
    assert all(math.isfinite(number) and number for number in sketch)
