"""LayerDrop after one step of warm-up. Python's unseeded generator chooses which layers run."""

import hashlib
import random
import sys

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(depth))
        self.layer_drop = 0.0

    def forward(self, x):
        for layer in self.layers:
            if self.layer_drop and random.random() < self.layer_drop:
                continue
            x = x + 0.1 * torch.tanh(layer(x))  # planted
        return x


torch.manual_seed(11)
if "--clean" in sys.argv:
    random.seed(11)

model = Encoder(depth=48)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    loss = model(torch.randn(4, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.layer_drop = 0.5

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
