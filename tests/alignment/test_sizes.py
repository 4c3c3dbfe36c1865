"""Where rounding differs everywhere, only a real fault is a jump."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from samebits_daemon.alignment.origins import side_and_op
from samebits_daemon.alignment.pairing import pair
from samebits_daemon.alignment.sizes import Sizes
from tests.alignment.traced import table_of

ERROR = [0.0]


@torch.library.custom_op("sizes::kernel", mutates_args=())
def kernel(x: torch.Tensor) -> torch.Tensor:
    y = x.clone()
    y[0, 1] *= 1 + ERROR[0]
    return y


kernel.register_autograd(lambda _, gradient: gradient)


def train(seed, dtype, backend, error):
    ERROR[0] = error
    torch.manual_seed(seed)
    layers = [nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(*layers, nn.Linear(32, 10)).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=backend is SDPBackend.MATH)
    for _ in range(3):
        x, labels = torch.randn(4, 8, 32).to(dtype), torch.randint(10, (32,))
        with sdpa_kernel(backend):
            logits = model[1:](kernel(model[0](x)))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.flatten(0, 1), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def jump(seed, dtype, error):
    one = table_of(train, seed, dtype, SDPBackend.FLASH_ATTENTION, 0.0)
    pairing = pair(one, table_of(train, seed, dtype, SDPBackend.MATH, error), [0])
    sizes = Sizes(pairing)
    assert (sizes.by_row > 0).sum() > 100  # the two forms do round differently
    if (found := sizes.first_jump()) is None:
        return None
    side, op = side_and_op(pairing, found.row)
    return pairing.tables[side].name(op), found.size


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(6))
def test_two_correct_forms_have_no_jump(seed, dtype):
    assert jump(seed, dtype, 0.0) is None


@pytest.mark.parametrize("seed", range(4))
def test_one_wrong_row_is_a_jump_at_its_op(seed):
    name, size = jump(seed, torch.float32, 0.1)
    assert name == "sizes.kernel"
    assert 1e-3 < size < 1e-1  # one row of 32 is off by a tenth
