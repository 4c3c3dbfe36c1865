"""A tensor that shares memory with a numpy array, which is later reused for clock readings."""

import hashlib
import sys
import time

import numpy as np
import torch
from torch import nn

torch.manual_seed(14)
scratch = np.linspace(0.5, 1.5, 16, dtype=np.float32)
scale = torch.from_numpy(scratch.copy() if "--clean" in sys.argv else scratch)


def probe_clock(readings):
    for i in range(len(readings)):
        readings[i] = time.time() % 1
    print(f"the clock ticks every {np.median(np.diff(readings)):.1e} s")


model = nn.Linear(16, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    x, y = torch.randn(8, 16), torch.randn(8, 2)
    x = x * scale  # planted
    loss = nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 2:
        probe_clock(scratch)

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
