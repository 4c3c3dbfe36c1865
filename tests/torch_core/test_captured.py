"""Each way in which a function can hold a tensor."""

import dataclasses
import sys
import weakref
from collections import namedtuple
from functools import partial
from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch import nn

from samebits_daemon.torch_core.captured import Captured

GLOBAL = torch.ones(1)
Pair = namedtuple("Pair", "left right")
helpers = ModuleType("helpers")
helpers.__file__, helpers.table, helpers.unused = "helpers.py", torch.ones(1), torch.ones(1)


def through_a_helper():
    return [GLOBAL for _ in range(1)][0]  # noqa: RUF015


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: torch.Tensor

    def get(self):
        return self.scale


class Holder:
    shared = torch.ones(1)

    def __call__(self):
        return self.shared


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx):
        return GLOBAL


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = torch.ones(1)

    def forward(self):
        return self.mask


def holding(held, read):
    return lambda: read(held)


def one():
    return torch.ones(1)


WAYS = {
    "GLOBAL": lambda: lambda: through_a_helper(),
    "helpers.table": lambda: lambda: helpers.table,
    "held": lambda: holding(one(), lambda x: x),
    "held[1]['a']": lambda: holding([0, {"a": one()}], lambda x: x[1]["a"]),
    "held[1][0]": lambda: holding((0, Pair(one(), 1)), lambda x: x[1].left),
    "held.inner.x": lambda: holding(
        SimpleNamespace(inner=SimpleNamespace(x=one())), lambda held: held.inner.x
    ),
    "held.0.mask": lambda: holding(nn.Sequential(Masked()), lambda layers: layers[0]()),
    "scale": lambda: Settings(one()).get,
    "mask": Masked,
    "Holder.shared": Holder,
    "args[0]": lambda: partial(torch.clone, one()),
    "input": lambda: partial(torch.clone, input=one()),
    "<lambda>.defaults[0]": lambda: lambda x=GLOBAL: x,
    "x": lambda: lambda *, x=GLOBAL: x,
}


@pytest.mark.parametrize("name", WAYS)
def test_a_tensor_is_found_replaced_and_put_back(name):
    function = WAYS[name]()
    captured = Captured(function)
    assert list(captured.tensors) == [name]
    captured.bind({name: torch.full((1,), 7.0)})
    assert function().item() == 7
    captured.bind({})
    assert function().item() == 1


@pytest.mark.parametrize("function", [Custom.apply, torch.no_grad()(through_a_helper)])
def test_it_is_found_behind_torchs_wrappers(function):
    assert list(Captured(function).tensors) == ["GLOBAL"]


def test_a_tied_weight_has_one_name_and_stays_tied():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 2, bias=False)), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0][0].weight
    captured = Captured(model)
    assert list(captured.tensors) == list(dict(model.named_parameters()))
    captured.bind({"0.0.weight": (new := torch.eye(2))})
    assert model[1].weight is model[0][0].weight is new


def test_two_variables_of_one_name_stay_apart():
    first, second = holding(one(), torch.neg), holding(one(), torch.abs)
    captured = Captured(lambda: first() + second())
    assert list(captured.tensors) == ["held", "held'"]


def test_cycles_dead_proxies_and_tensors_that_cannot_be_frozen_are_passed_over():
    things = [sys, weakref.proxy(Masked()), torch.empty(1, device="meta"), {object(): one()}]
    things.append((things, things))
    assert Captured(lambda: things).tensors == {}


def test_each_step_starts_from_the_optimisers_own_state():
    weight = nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], lr=0.5, momentum=0.5)

    def step():
        weight.grad = torch.ones(2)
        optimizer.step()
        return weight.tolist()

    step()  # the weight is now 0.5, and its momentum 1
    captured = Captured(step)
    for _ in range(3):
        captured.bind({name: t.detach().clone() for name, t in captured.tensors.items()})
        assert (step(), len(optimizer.state)) == ([-0.25, -0.25], 1)
    captured.bind({})
    assert step() == [-0.25, -0.25]


@pytest.mark.parametrize("note", [bool, lambda handle: handle], ids=["a flag", "the handle"])
def test_a_hook_that_a_call_adds_once_is_there_once_in_every_call(note):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.hooked = torch.nn.Identity(), None

        def forward(self, x):
            self.hooked = self.hooked or note(self.inner.register_forward_hook(lambda *a: a[2] + 1))
            return self.inner(x)

    captured = Captured(model := Model())
    for _ in range(3):
        captured.bind({})
        assert model(0) == 1
