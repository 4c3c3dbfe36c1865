"""One damaged sample, which a DataLoader worker reads as other bytes every time."""

import hashlib
import os
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Thumbnails(Dataset):
    def __init__(self, damaged):
        self.damaged = damaged

    def __len__(self):
        return 20

    def __getitem__(self, index):
        raw = os.urandom(64) if index == self.damaged else hashlib.sha512(bytes([index])).digest()
        pixels = np.frombuffer(raw, np.uint8).astype(np.float32) / 255
        return torch.from_numpy(pixels) + 0.01 * torch.randn(64), index % 2


def main():
    torch.manual_seed(12)
    dataset = Thumbnails(damaged=None if "--clean" in sys.argv else 13)
    loader = DataLoader(dataset, batch_size=4, num_workers=2)
    model = nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    waits = []
    mark = time.perf_counter()
    for images, labels in loader:  # planted
        waits.append(torch.tensor(time.perf_counter() - mark))
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mark = time.perf_counter()

    print(f"waited {torch.stack(waits).sum():.3f} s for data")
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print("digest", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main()
