"""Our arithmetic, held to torch's own `assert_close`."""

import itertools
import math
from functools import reduce

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits_daemon.tensors.bounds import Bounds
from samebits_daemon.tensors.closeness import atol_for, needs, tightest
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.torch_core.packing import to_result

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64]


def bounds(*tensors):
    first, *rest = (unpack_result(b"".join(to_result({"output": each}))) for each in tensors)
    return reduce(Bounds.including, rest, Bounds.of(first))


def fitted(runs, exact):
    ours = bounds(*runs)
    return tightest([*needs(ours, bounds(exact)), *needs(ours, ours)])


def close(actual, expected, atol, rtol):
    return bool(torch.isclose(actual, expected, atol=atol, rtol=rtol, equal_nan=True).all())


@settings(max_examples=150)
@given(
    dtype=st.sampled_from(DTYPES),
    seed=st.integers(0, 10**6),
    size=st.sampled_from([1, 3, 200]),
    scale=st.sampled_from([1e-6, 1e-3, 1.0, 100.0]),
    relative=st.sampled_from([0, 1, 20]),
    absolute=st.sampled_from([0, 1, 20]),
)
def test_the_fit_passes_torch_with_no_margin_and_is_tight(
    dtype, seed, size, scale, relative, absolute
):
    generator = torch.Generator().manual_seed(seed)

    def normal():
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return torch.randn(size, generator=generator, dtype=wide)

    exact, eps = normal() * scale, torch.finfo(dtype).eps
    runs = [
        (exact + eps * (relative * exact * normal() + absolute * scale * normal())).to(dtype)
        for _ in range(3)
    ]
    atol, rtol = fitted(runs, exact)
    pairs = list(itertools.permutations([*runs, exact.to(dtype)], 2))
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, atol=atol, rtol=rtol)
    if any(not torch.equal(*pair) for pair in pairs):
        assert not all(close(*pair, atol / 10, rtol / 10) for pair in pairs)
    else:
        assert (atol, rtol) == (0, 0)


def test_errors_in_proportion_take_an_rtol_alone_and_errors_of_one_size_an_atol():
    exact = torch.logspace(-20, 20, 1000, dtype=torch.float64)
    atol, rtol = fitted([(exact * (1 + 1e-6)).float()], exact)
    assert atol == 0
    assert 1e-6 < rtol < 1.2e-6

    exact = torch.linspace(-1, 1, 1001, dtype=torch.float64)
    atol, rtol = fitted([(exact + 1e-5).float()], exact)
    assert 1e-5 <= atol < 1.1e-5
    assert rtol == torch.finfo(torch.float32).eps


def test_nans_and_infinities_that_agree_need_nothing():
    exact = torch.tensor([math.nan, math.inf, -math.inf, 1e300, 0.0], dtype=torch.float64)
    assert fitted([exact.float(), exact.float()], exact) == (0, 0)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1.0, math.nan], [1.0, 2.0]),
        ([1.0, math.inf], [1.0, 2.0]),
        ([math.inf], [-math.inf]),
        ([1.0, 2.0], [[1.0, 2.0]]),
        ([1, 2], [1, 3]),
        ([True], [False]),
    ],
)
def test_what_no_tolerance_should_cover_shows_in_any_order_of_runs(one, other):
    for runs in ((one, other, one), (other, one, one), (one, one, other)):
        ours = bounds(*map(torch.tensor, runs))
        assert atol_for(needs(ours, ours), rtol=1.0) == math.inf
        assert distance(ours.high, ours.low)[0].differing
