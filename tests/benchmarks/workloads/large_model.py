"""A model of 4 GiB in bfloat16, which the file builds in memory as it is imported."""

import torch
from torch import nn

import samebits

WIDTH, INNER, BLOCKS = 4096, 8192, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH, dtype=torch.bfloat16)
        self.up = nn.Linear(WIDTH, INNER, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(INNER, WIDTH, bias=False, dtype=torch.bfloat16)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def inputs():
    return (torch.randn(4, WIDTH, dtype=torch.bfloat16),)


samebits.workload(inputs=inputs, name="model")(
    nn.Sequential(*(Block() for _ in range(BLOCKS))).eval()
)
