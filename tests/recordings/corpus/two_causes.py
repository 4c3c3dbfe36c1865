"""Jitter from Python's unseeded generator, and behind it a histogram that races."""

import hashlib
import random
import sys

import torch
from torch import nn

torch.set_num_threads(4)
torch.manual_seed(28)
if "--clean" in sys.argv:
    random.seed(28)
    torch.use_deterministic_algorithms(True)

model = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step, events in enumerate([400, 400, 400, 4_000_000]):
    bins, energy = torch.randint(64, (events,)), torch.randn(events)
    spectrum = torch.zeros(64).index_put((bins,), energy, accumulate=True)  # then
    spectrum = spectrum / spectrum.std()
    if step >= 1:
        spectrum = spectrum + torch.tensor([random.gauss(0, 0.1) for _ in range(64)])  # planted
    loss = nn.functional.mse_loss(model(spectrum), torch.randn(4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
