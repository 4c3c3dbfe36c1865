"""A learning rate that cycles with the wall clock once the warm-up is over."""

import hashlib
import sys
import time

import torch
from torch import nn


def learning_rate(step):
    if step < 2:
        return 0.05 * (step + 1)
    phase = step / 4 if "--clean" in sys.argv else time.time()
    return 0.1 + 0.2 * (phase % 1)


torch.manual_seed(13)
x, y = torch.randn(32, 20), torch.randn(32, 4)
model = nn.Sequential(nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

for step in range(4):
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(step)
    optimizer.zero_grad()
    nn.functional.smooth_l1_loss(model(x), y).backward()
    optimizer.step()  # planted

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
