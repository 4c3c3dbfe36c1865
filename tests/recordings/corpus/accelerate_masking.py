"""Accelerate with gradient accumulation, and a mask from numpy's unseeded global generator."""

import argparse
import hashlib
import time

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--clean", action="store_true")
    if parser.parse_args().clean:
        np.random.seed(25)
    torch.manual_seed(25)

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = nn.Sequential(nn.Linear(24, 8), nn.GELU(), nn.Linear(8, 24))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    loader = DataLoader(TensorDataset(torch.randn(64, 24)), batch_size=8, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    logged = time.monotonic()
    for batch, (target,) in enumerate(loader):
        x = target
        if batch >= 5:
            x = x.masked_fill(torch.from_numpy(np.random.rand(8, 24) < 0.3), 0)  # planted
        with accelerator.accumulate(model):
            loss = nn.functional.mse_loss(model(x), target)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        if time.monotonic() - logged > 0.002:
            accelerator.print(f"batch {batch}: error {loss.detach().sqrt().item():.3f}")
            logged = time.monotonic()

    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print("digest", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main()
