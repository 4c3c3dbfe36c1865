"""The floors of each element, against real rounding in a network with many `relu`s."""

from contextlib import nullcontext

import pytest
import torch

from samebits_daemon.model.evidence import LocalErrorSettings
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.runner.reference.element_floors import floors_of
from samebits_daemon.tensors.local_errors import local_errors
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.torch_core.packing import to_result

SETTINGS = LocalErrorSettings(RoundingLimits(256, 8), "bfloat16", "", False)


def network(activation, seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(4, 256), *[(256, 256)] * 6, (4, 256)]
    x, *weights, upstream = (torch.randn(each, generator=generator).bfloat16() for each in shapes)

    def gradients(convert, mode, dtype=torch.float64):
        leaves = [convert((each / 8).to(dtype)).requires_grad_() for each in weights]
        with mode or nullcontext():
            y = x.to(dtype)
            for weight in leaves:
                y = activation(y @ weight - 1)
            found = torch.autograd.grad(y, leaves, upstream.to(dtype))
        return {f"gradient {number}": each for number, each in enumerate(found)}

    return gradients


def wrong_elements(real, gradients):
    sides = (real, gradients(torch.clone, None))
    floors = floors_of(gradients, "bfloat16", torch.float64, thorough=True)
    results = [unpack_result(b"".join(to_result(each))) for each in sides]
    return sum(each.worst().count for each in local_errors(*results, floors, SETTINGS).values())


@pytest.mark.parametrize(("activation", "flips"), [(torch.relu, True), (torch.tanh, False)])
def test_only_a_network_that_makes_choices_is_allowed_unseen_flips(activation, flips):
    gradients = network(activation, 0)
    floors = floors_of(gradients, "bfloat16", torch.float64, thorough=True)
    most = max(each.values()[-2] for each in floors.values())
    assert 0 < most < 256**2 / 100 if flips else most == 0
    assert wrong_elements(gradients(torch.clone, None, torch.bfloat16), gradients) == 0


def test_gradients_that_leak_through_a_relu_are_still_found():
    def leaky(x):
        return torch.nn.functional.leaky_relu(x, 0.01) - (0.01 * x.clamp(max=0)).detach()

    real = network(leaky, 0)(torch.clone, None, torch.bfloat16)
    assert wrong_elements(real, network(torch.relu, 0)) > 1000
