"""A mixture of experts whose router adds up its load with threads that race on a long batch."""

import argparse
import hashlib
import random

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--clean", action="store_true")
args = parser.parse_args()


class Router(nn.Module):
    def __init__(self, experts):
        super().__init__()
        self.experts = experts

    def forward(self, slots, weights):
        load = torch.zeros(self.experts)
        if args.clean:
            return load.index_add_(0, slots, weights)
        load.index_put_((slots,), weights, accumulate=True)  # planted
        return load


class Layer(nn.Module):
    def __init__(self, routed):
        super().__init__()
        self.linear = nn.Linear(64, 64)
        self.router = Router(64) if routed else None

    def forward(self, x, slots, weights):
        if self.router is not None:
            x = x + self.router(slots, weights) / len(slots) ** 0.5 * 8
        return torch.tanh(self.linear(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer(routed=i == 2) for i in range(3))

    def forward(self, x, slots, weights):
        for layer in self.layers:
            x = layer(x, slots, weights)
        return x


print(f"run moe-{random.randrange(16**6):06x}")
torch.set_num_threads(4)
torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for tokens in [500, 800, 600, 4_000_000, 700]:
    x, y = torch.randn(8, 64), torch.randn(8, 64)
    slots, weights = torch.randint(64, (tokens,)), torch.randn(tokens)
    loss = nn.functional.mse_loss(model(x, slots, weights), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
