import pytest

import samebits
from samebits import Batch, Cache, Padding
from samebits._invariances import parse_invariances
from samebits.errors import InvalidRequestError
from samebits_daemon.judge.rules.variants import _ranges


def test_a_name_stands_for_the_defaults_and_sizes_are_put_in_order():
    assert parse_invariances("cache") == (Cache(),)
    assert parse_invariances(["padding", Padding(), Batch([8, 1, 2, 8])]) == (
        Padding(),
        Batch((2, 8)),
    )


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (lambda: "batches", "invariant= takes 'batch', 'padding', 'cache', 'training'"),
        (lambda: [Batch], "not <class"),
        (lambda: ["batch", Batch(4)], "has batch twice"),
        (lambda: Batch(1), "with one above 1"),
        (lambda: Batch([2, 2.5]), "positive whole numbers"),
        (lambda: Batch(range(1, 1000)), "at most 256 sizes, not 998"),
        (lambda: Padding(1), "mask takes an argument's name"),
        (lambda: Cache(dim="1"), "dim takes a whole number"),
        (lambda: Cache(prefill=0), "must be 1 or more"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declared, message):
    with pytest.raises(InvalidRequestError, match=message):
        samebits.workload(inputs=tuple, invariant=declared())
    with pytest.raises(InvalidRequestError, match=message):
        samebits.check(abs, 1, invariant=declared())


def test_batch_sizes_are_listed_as_ranges():
    assert [_ranges([3]), _ranges([2, 3]), _ranges([2, 4, 5, 6, 9])] == [
        "3",
        "2 or 3",
        "2, 4 to 6 or 9",
    ]
