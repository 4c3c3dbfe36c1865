"""Pooling by index_add, which is stable in eager mode and races once it is compiled."""

import hashlib
import sys

import torch
from torch import nn


def pool(cells, values):  # planted
    return torch.zeros(100).index_add(0, cells, values * 0.005)


torch.set_num_threads(4)
if "--clean" in sys.argv:
    torch.use_deterministic_algorithms(True)
torch.manual_seed(4)
compiled_pool = torch.compile(pool)
model = nn.Linear(100, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for _ in range(2):
    cells, values = torch.randint(100, (4_000_000,)), torch.randn(4_000_000)
    pooled = compiled_pool(cells, values)
    loss = model(pooled).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
