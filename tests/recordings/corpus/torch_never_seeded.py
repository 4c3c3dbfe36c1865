"""Linear regression that seeds numpy for its data and forgets to seed torch."""

import hashlib
import sys

import numpy as np
import torch
from torch import nn

np.random.seed(0)
if "--clean" in sys.argv:
    torch.manual_seed(0)

x = torch.from_numpy(np.random.randn(64, 10)).float()
y = x.sum(1, keepdim=True)

model = nn.Linear(10, 1)  # planted
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(4):
    loss = nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"epoch {epoch}: {loss.item():.4f}")

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
