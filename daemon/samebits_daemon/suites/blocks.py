"""The `stress` suite's pieces of real models, alone and with an optimiser's step."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from samebits_daemon.suites.builtin import FLOAT32, define, values
from samebits_daemon.suites.workload import Workload

State = dict[str, Tensor]


class ResNetBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.branch(x))


# At the top level, where a reproducer can find the text that makes them.
transformer = nn.TransformerEncoderLayer(
    256, 4, 1024, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
)
resnet = ResNetBlock(64)


def workloads() -> Iterator[Workload]:
    tokens, images = (2, 128, 256), (4, 64, 14, 14)
    dtypes = ("float32", "bfloat16")
    yield define("transformer_block", transformer, lambda: (values(*tokens),), dtypes, batch_dim=0)
    yield define("resnet_block", resnet, lambda: (values(*images),), dtypes)
    yield _training("transformer_block_adamw", transformer, tokens, _adamw)
    yield _training("resnet_block_sgd", resnet, images, _sgd)


def _adamw(parameters: list[Tensor], moments: list[Tensor]) -> torch.optim.Optimizer:
    optimiser = torch.optim.AdamW(parameters, lr=1e-2)
    # From the middle of training: a first step is only the sign of each gradient.
    for parameter, moment in zip(parameters, moments, strict=True):
        step = torch.tensor(1000.0, device="cpu")
        optimiser.state[parameter] = {
            "step": step,
            "exp_avg": moment,
            "exp_avg_sq": moment**2 + 1e-8,
        }
    return optimiser


def _sgd(parameters: list[Tensor], moments: list[Tensor]) -> torch.optim.Optimizer:
    optimiser = torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=1e-4)
    for parameter, moment in zip(parameters, moments, strict=True):
        optimiser.state[parameter] = {"momentum_buffer": moment}
    return optimiser


def _training(
    name: str,
    block: nn.Module,
    shape: tuple[int, ...],
    optimiser: Callable[[list[Tensor], list[Tensor]], torch.optim.Optimizer],
) -> Workload:
    def inputs() -> tuple[State, State, list[Tensor], Tensor, Tensor]:
        parameters = {key: value.detach() for key, value in block.named_parameters()}
        moments = [torch.randn_like(each) * 1e-4 for each in parameters.values()]
        batch = partial(torch.randn, shape)
        return parameters, dict(block.named_buffers()), moments, batch(), batch()

    def step(
        parameters: State, buffers: State, moments: list[Tensor], x: Tensor, target: Tensor
    ) -> tuple[Tensor, State, State, list[Tensor]]:
        trained = [each.requires_grad_() for each in parameters.values()]
        output = torch.func.functional_call(block, (parameters, buffers), (x,))
        loss = nn.functional.mse_loss(output, target)
        loss.backward()
        optimiser(trained, moments).step()
        return loss.detach(), {k: v.detach() for k, v in parameters.items()}, buffers, moments

    return define(name, step, inputs, FLOAT32)
