"""The measures of small errors, on plain arrays."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits_daemon.model.evidence import LocalErrorSettings, LocalTest
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.tensors.local_errors import local_errors
from tests.tensors.arrays import result

LIMITS = RoundingLimits(256, 8)
DTYPES = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
seeds, dtypes = st.integers(0, 2**32), st.sampled_from(list(DTYPES))
shapes = st.lists(st.integers(1, 24), min_size=1, max_size=3)


def measured(values, exact, dtype, floors=None, flushes=False, flips=(0, 0)):
    floors = None if floors is None else result([*np.ravel(floors), 0, 0, *flips])
    sides = result(values, DTYPES[dtype]), result(exact, "float64")
    return local_errors(*sides, floors, LocalErrorSettings(LIMITS, dtype, "", flushes))["output"]


def of_all_sizes(seed, shape):
    random = np.random.default_rng(seed)
    return random.choice([-1, 1], shape) * 10 ** random.uniform(-3, 3, shape)


@given(seeds, shapes, dtypes)
def test_a_correctly_rounded_result_passes(seed, shape, dtype):
    exact = of_all_sizes(seed, shape)
    assert measured(exact, exact, dtype).worst().units < 3


@given(seeds, shapes, dtypes)
def test_one_wrong_element_is_found_however_small_it_is(seed, shape, dtype):
    exact = of_all_sizes(seed, shape)
    at, wrong = np.unravel_index(np.abs(exact).argmin(), shape), exact.copy()
    wrong[at] /= 2
    found = measured(wrong, exact, dtype).worst()
    assert found.units > LIMITS.of(dtype).limit
    assert (found.count, found.index) == (1, at)
    assert measured(wrong, exact, dtype, np.abs(wrong - exact)).worst().count == 0


@pytest.mark.parametrize(("count", "size", "wrong"), [(3, 0.5, 0), (4, 0.5, 4), (1, 2.0, 1)])
def test_only_as_many_and_as_large_errors_as_flips_can_make_are_allowed(count, size, wrong):
    exact = np.zeros(100)
    values = np.where(np.arange(100) < count, size, exact)
    found = measured(values, exact, "bfloat16", exact, flips=(3, 1 / 8)).worst()
    assert (found.count, found.units > 8) == (wrong, bool(wrong))


def spoilt(test):
    exact = np.random.default_rng(0).normal(size=(40, 64))
    exact += np.sign(exact)
    wrong = exact.copy()
    if test is LocalTest.ELEMENTS:
        wrong[3, :5] = 0
    elif test is LocalTest.SLICE:
        wrong[7] *= 1 + 0.04 * (-1) ** np.arange(64)
    else:
        wrong += 0.014 * (exact if test is LocalTest.SCALE else np.abs(exact).mean())
    return wrong.astype(ml_dtypes.bfloat16), exact


@pytest.mark.parametrize("test", LocalTest)
def test_each_test_finds_its_fault_and_its_weights_give_the_same_units(test):
    wrong, exact = spoilt(test)
    errors = measured(wrong, exact, "bfloat16")
    found = errors.worst()
    assert (found.test, found.units > 8) == (test, True)
    weighted = (wrong.astype(np.float64) - exact) * errors.weights(found)
    total = {LocalTest.ELEMENTS: np.abs(weighted).max(), LocalTest.SLICE: np.abs(weighted).sum()}
    assert total.get(test, abs(weighted.sum())) == pytest.approx(found.units, rel=1e-5)


def test_a_float16_subnormal_may_be_flushed_only_where_a_card_does_so():
    exact = np.array([3e-5, np.inf, np.nan, 1.0])
    assert measured([0, np.inf, np.nan, 1], exact, "float16", flushes=True).worst().units == 0
    assert measured([0, np.inf, np.nan, 1], exact, "float16").worst().units > 8
    assert measured([6e-5, np.inf, np.nan, 1], exact, "float16", flushes=True).worst().units > 8
