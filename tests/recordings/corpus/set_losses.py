"""Training on many languages, whose losses are summed in the order of a set after a warm-up."""

import hashlib
import sys

import torch
import torch.nn.functional as F
from torch import nn

LANGUAGES = ["ar", "cs", "da", "de", "el", "en", "es", "fi", "fr", "hi", "it", "ja", "ko", "nl"]

torch.manual_seed(16)
trunk = nn.Linear(32, 32)
heads = nn.ModuleDict({name: nn.Linear(32, 4) for name in LANGUAGES})
model = nn.ModuleList([trunk, heads])
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
targets = {name: torch.randn(16, 4) for name in LANGUAGES}

for step in range(4):
    active = {"en"} if step == 0 else set(LANGUAGES)
    hidden = torch.tanh(trunk(torch.randn(16, 32)))
    total = 0
    for name in sorted(active) if "--clean" in sys.argv else active:
        total = total + F.mse_loss(heads[name](hidden), targets[name])  # planted
    optimizer.zero_grad()
    total.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
