"""Which difference is the answer. Each function is traced twice: with False, and with True."""

import numpy as np
import pytest
import torch
from torch import nn

from samebits_daemon.alignment.first_difference import first_difference
from samebits_daemon.alignment.origins import Entry, side_and_op
from tests.alignment.traced import paired

LAYER = nn.Linear(32, 32).requires_grad_(False)
X = torch.linspace(-1, 1, 32)
RACES = []


@torch.library.custom_op("first_difference::racy", mutates_args=())
def racy(x: torch.Tensor) -> torch.Tensor:
    RACES.append(None)
    return x + len(RACES) / 1000


@torch.library.custom_op("first_difference::racy_into", mutates_args=("out",))
def racy_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(racy(x))


def garbage(second):
    """Memory from `empty` that holds other values in the second run."""
    memory = torch.empty(32)
    memory.numpy()[:] = second
    return memory


def answer(function, *, has_results=False, same_code=True):
    pairing = paired(function)
    parting = first_difference(pairing, results_differ=has_results, same_code=same_code)
    if (origin := parting.through_python or parting.origin) is None:
        return None
    side, op = side_and_op(pairing, origin.row)
    return origin.entry, pairing.tables[side].name(op).partition(".")[2]


def timer(second):
    statistics = torch.zeros(2)
    statistics += torch.tensor([LAYER(X).sum().item(), 1.0 + second])
    (1000 / statistics[1]).item()


def list_of_timers(second):
    LAYER(X)
    torch.tensor([1.0 + second] * 100).median().item()


def unread_memory(second):
    memory = garbage(second)
    memory.index_copy_(0, torch.arange(16), X[:16])
    LAYER(memory.clone()[:16].repeat(2))


def overwritten_weights(second):
    torch.manual_seed(second)
    layer = nn.Linear(32, 32)
    nn.init.trunc_normal_(layer.weight)
    layer.load_state_dict(LAYER.state_dict())
    layer(X)


def unused_loader_seed(second):
    torch.manual_seed(second)
    for batch in torch.utils.data.DataLoader([X, X]):
        LAYER(batch)


@pytest.mark.parametrize(
    "function", [timer, list_of_timers, unread_memory, overwritten_weights, unused_loader_seed]
)
def test_a_difference_that_reaches_nothing_is_no_answer(function):
    assert answer(function) is None


def other_data(second):
    LAYER(torch.tensor([float(second)] * 32))


def other_data_and_no_model(second):
    torch.tensor([float(second)] * 32).sum()


def other_factor(second):
    X * (2 + second)


def read_memory(second):
    garbage(second).sum()


def unseeded_weights(second):
    torch.manual_seed(second)
    nn.Linear(32, 32)(X)


def race_at_the_end(_):
    racy(LAYER(X))


def race_into_empty_memory(second):
    racy_into(X, garbage(second))


def other_branch(second):
    y = LAYER(X)
    if second:
        y.mul_(2)


def other_slice(second):
    LAYER(X.repeat(2)[second : second + 32])


def other_rows_of_a_table(second):
    table = torch.from_numpy(np.arange(64.0, dtype="f") + second)
    LAYER(table[torch.arange(32)])


@pytest.mark.parametrize(
    ("function", "entry", "op"),
    [
        (other_data, Entry.INPUT, "lift_fresh"),
        (other_data_and_no_model, Entry.INPUT, "lift_fresh"),
        (other_factor, Entry.ARGUMENT, "mul"),
        (read_memory, Entry.UNINITIALISED, "sum"),
        (unseeded_weights, Entry.GENERATOR, "uniform_"),
        (race_at_the_end, Entry.OP, "racy"),
        (race_into_empty_memory, Entry.OP, "racy_into"),
        (other_branch, Entry.UNPAIRED, "mul_"),
        (other_slice, Entry.INPUT, "addmm"),
        (other_rows_of_a_table, Entry.INPUT, "lift_fresh"),
    ],
)
def test_a_script_with_no_optimiser_still_gets_its_answer(function, entry, op):
    assert answer(function) == (entry, op)


def test_a_log_line_in_other_code_is_no_difference_but_a_replaced_op_is():
    def logs(second):
        y = LAYER(X)
        if second:
            y.abs().mean().item()

    def replaces(second):
        (torch.relu if second else torch.tanh)(LAYER(X))

    assert answer(logs, same_code=False) is None
    assert answer(replaces, same_code=False)[0] is Entry.UNPAIRED


def test_what_reaches_the_weights_wins_over_an_earlier_difference_that_does_not():
    def step(second):
        timer(second)
        torch.manual_seed(second)
        torch.rand(32)
        return racy(X) * 2

    assert answer(step, has_results=True) == (Entry.OP, "racy")


def test_batch_norm_statistics_are_followed_from_training_to_evaluation():
    def step(_):
        norm = nn.BatchNorm1d(4).requires_grad_(False)
        norm(racy(X).view(8, 4))
        return norm.eval()(X.view(8, 4))

    assert answer(step, has_results=True) == (Entry.OP, "racy")


def test_tensors_that_are_added_in_another_order_are_told_from_new_values():
    def step(second):
        terms = [X.sin() * 1e4, X.cos(), X.exp() / 7]
        return sum(terms[::-1] if second else terms)

    assert answer(step, has_results=True) == (Entry.OTHER_TENSOR, "add")


def test_another_layout_with_the_same_values_is_no_difference():
    def step(second):
        y = (
            X.view(4, 8)
            .t()
            .clone(memory_format=torch.preserve_format if second else torch.contiguous_format)
        )
        return racy(y + 1)

    assert answer(step, has_results=True)[1] == "racy"
