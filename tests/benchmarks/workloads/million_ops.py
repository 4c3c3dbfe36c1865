"""Trains a deep, narrow model for about a million ops. Its argument changes one late loss."""

import sys
import time

import torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(*(each for _ in range(40) for each in (nn.Linear(8, 8), nn.LayerNorm(8))))
optimizer = torch.optim.Adam(model.parameters())
for step in range(610):
    torch.tensor(time.time(), dtype=torch.float64).item()
    loss = model(torch.randn(4, 8)).sin().mean()
    (loss * (1.001 if str(step) in sys.argv else 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
