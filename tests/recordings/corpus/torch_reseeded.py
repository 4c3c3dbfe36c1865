"""A denoiser whose preview reseeds torch from the clock, and so changes the training after it."""

import hashlib
import sys
import time

import torch
from torch import nn

CLEAN = "--clean" in sys.argv


@torch.no_grad()
def preview(model):
    torch.manual_seed(1234)
    print(f"preview: mean {model(torch.randn(4, 32)).mean():.3f}")
    torch.manual_seed(99 if CLEAN else time.time_ns())


torch.manual_seed(6)
images = torch.rand(16, 32)
model = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(5):
    noise = torch.randn_like(images)  # planted
    loss = nn.functional.mse_loss(model(images + noise), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 2:
        preview(model)

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
