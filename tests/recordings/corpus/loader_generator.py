"""A loader that shuffles with its own generator, seeded by the system and not by manual_seed."""

import hashlib
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(10)
generator = torch.Generator()
if "--clean" in sys.argv:
    generator.manual_seed(10)
else:
    generator.seed()

dataset = TensorDataset(torch.randn(64, 12), torch.randint(4, (64,)))
loader = DataLoader(dataset, batch_size=16, shuffle=True, generator=generator)
model = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for x, y in loader:  # planted
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
