"""Finite differences of a function with many inputs, as a model has."""

import pytest
import torch

from samebits_daemon.torch_core.checks.derivatives import Gradcheck

COUNT = 40


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


def checked(seed, wrong=None, factor=1.0):
    """The weights' effects differ by a factor of up to a million. Returns the calls too."""
    generator, calls = torch.Generator().manual_seed(seed), []
    draws = torch.randn(COUNT + 1, 6, 5, dtype=torch.float64, generator=generator)
    effects = 10 ** (-6 * torch.rand(COUNT, dtype=torch.float64, generator=generator))

    def function(leaves):
        calls.append(1)
        total = 0
        for (name, weight), effect in zip(leaves.items(), effects, strict=True):
            total = total + effect * Scaled.apply(weight, factor if name == wrong else 1.0).tanh()
        return {"output": total}

    def leaves():
        return {f"w{n}": draws[n].clone().requires_grad_() for n in range(COUNT)}

    return Gradcheck(function, leaves, lambda _: {"output": draws[-1]}).mismatch({}), len(calls)


def test_right_gradients_take_fewer_calls_than_there_are_inputs():
    mismatches, calls = zip(*map(checked, range(8)), strict=True)
    assert mismatches == (None,) * 8
    assert sum(calls) < 8 * COUNT


@pytest.mark.parametrize("factor", [0.0, 1e-3, 0.9, 1.1, 1e4, -1.0, float("nan")])
@pytest.mark.parametrize("seed", range(3))
def test_one_wrong_gradient_among_many_is_named(seed, factor):
    wrong = f"w{7 + 11 * seed}"
    assert checked(seed, wrong, factor)[0].input == wrong
