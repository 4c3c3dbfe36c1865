"""A click model in bfloat16, with clipping and fused AdamW. Its wide part's gradient races."""

import hashlib
import sys

import torch
from torch import nn


class WideAndDeep(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Parameter(torch.zeros(500))
        self.deep = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense, features, values):
        weights = self.wide[features]  # planted
        return self.deep(dense).squeeze(1) + (weights * values).mean(1)


torch.set_num_threads(4)
if "--clean" in sys.argv:
    torch.use_deterministic_algorithms(True)
torch.manual_seed(3)
model = WideAndDeep()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)

for width in [16, 125_000, 16]:
    dense, clicks = torch.randn(32, 16), torch.randint(2, (32,)).float()
    features, values = torch.randint(500, (32, width)), torch.randn(32, width) * width**0.5
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(dense, features, values)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, clicks)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
    optimizer.step()
    optimizer.zero_grad()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
