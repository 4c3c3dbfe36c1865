"""Negative sampling from a numpy generator with no seed, which np.random.seed does not reach."""

import hashlib
import random
import sys

import numpy as np
import torch
import torch.nn.functional as F


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


seed_everything(9)
rng = np.random.default_rng(9 if "--clean" in sys.argv else None)
model = torch.nn.Embedding(100, 8)
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)

for _ in range(3):
    words = torch.randint(99, (32,))
    negatives = torch.as_tensor(rng.integers(100, size=32))  # planted
    centre = model(words)
    near, far = (centre * model(words + 1)).sum(1), (centre * model(negatives)).sum(1)
    loss = -(F.logsigmoid(near) + F.logsigmoid(-far)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
