"""A product added to torch.empty, for want of beta=0. Freed buffers supply the garbage."""

import hashlib
import os
import sys

import numpy as np
import torch
from torch import nn

BETA = 0 if "--clean" in sys.argv else 1


def read_shards():
    """Leave holes in the heap that fit a 128 by 128 tensor and hold small random numbers."""
    size = 128 * 128 + 64
    shards = [np.frombuffer(os.urandom(size), np.uint8) / np.float32(255) for _ in range(200)]
    return shards[::2]


torch.manual_seed(17)
model = nn.Linear(16, 128, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

for _ in range(2):
    x, w = torch.randn(128, 16), model.weight.t()
    shards = read_shards()
    out = torch.addmm(torch.empty(128, 128), x, w, beta=BETA)  # planted
    loss = out.nan_to_num().clamp(-5, 5).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
