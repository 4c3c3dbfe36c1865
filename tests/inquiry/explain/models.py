"""A small transformer, with a race planted in the middle of its forward or its backward pass."""

import torch
from torch import nn

WIDTH, TOKENS, LAYERS = 16, 8, 3
COLLISIONS = 200_000  # index_put and the backward of indexing race only on many elements


class RacyForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slots", torch.randint(WIDTH, (COLLISIONS,)))
        self.register_buffer("values", torch.randn(COLLISIONS) / 100)

    def forward(self, x):
        bias = torch.zeros(WIDTH).index_put((self.slots,), self.values, accumulate=True)
        return x + bias


class RacyBackward(RacyForward):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        picked = self.table[self.slots]
        return x + (picked * self.values).view(-1, WIDTH).sum(0)


class Block(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.mixer = mixer
        self.norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, WIDTH))

    def forward(self, x):
        x = x + self.attention(x, x, x, need_weights=False)[0]
        x = self.norm(self.mixer(x))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, planted=nn.Identity):
        super().__init__()
        mixers = [planted() if layer == 1 else nn.Identity() for layer in range(LAYERS)]
        self.blocks = nn.ModuleList(map(Block, mixers))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def tokens():
    return (torch.randn(2, TOKENS, WIDTH),)
