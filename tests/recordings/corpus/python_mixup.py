"""Mixup after a warm-up, with its weight drawn from Python's unseeded generator."""

import hashlib
import random
import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(8)
if "--clean" in sys.argv:
    random.seed(8)

model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 5))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
history = torch.empty(1000)

for step in range(5):
    images = torch.randn(8, 3, 8, 8)
    labels = F.one_hot(torch.randint(5, (8,)), 5).float()
    if step >= 2:
        share = random.betavariate(2, 2)
        images = torch.lerp(images, images.flip(0), share)  # planted
        labels = torch.lerp(labels, labels.flip(0), share)
    loss = F.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history[step] = loss.detach()

print(f"mean loss {history[:5].mean():.4f}")
weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
