"""Batches padded in torch.empty. Only the last is short, so only its padding is garbage."""

import hashlib
import os
import sys

import numpy as np
import torch
from torch import nn

allocate = torch.zeros if "--clean" in sys.argv else torch.empty


def decode_audio():
    """Leave holes in the heap that fit a batch and hold small random numbers."""
    size = 32 * 512 + 64
    clips = [np.frombuffer(os.urandom(size), np.uint8) / np.float32(255) for _ in range(200)]
    return clips[::2]


def pad(frames):
    batch = allocate(32, 512)  # planted
    batch[: len(frames)] = frames
    return batch.nan_to_num().clamp(-3, 3)


torch.manual_seed(18)
model = nn.Linear(512, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for frames in torch.randn(72, 512).split(32):
    clips = decode_audio()
    loss = model(pad(frames)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
