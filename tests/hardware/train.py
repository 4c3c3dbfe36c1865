"""Four training steps on a card, or else on the CPU. The argument `race` plants a race."""

import sys

import torch
from torch import nn

device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 256), nn.Dropout(), nn.LayerNorm(256)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
index = torch.randint(256, (1 << 20,), device=device)
if device.type == "cuda":
    torch.cuda.set_sync_debug_mode("error")
for step in range(4):
    x = torch.randn(64, 256, device=device)
    if step == 2 and "race" in sys.argv:
        values = torch.randn(1 << 20, device=device)
        x = x + torch.zeros(256, device=device).index_add(0, index, values)
    with torch.autocast(device.type, torch.bfloat16):
        loss = (model(x) * x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
if device.type == "cuda":
    torch.cuda.set_sync_debug_mode("default")
print("weights", model[0].weight.double().sum().item().hex())
