"""A dataset that augments with numpy's unseeded global generator from the second epoch on."""

import hashlib
import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Signals(Dataset):
    def __init__(self):
        self.signals = np.sin(np.arange(16 * 24, dtype=np.float32)).reshape(16, 24)
        self.augment = False

    def __len__(self):
        return len(self.signals)

    def __getitem__(self, index):
        signal = self.signals[index]
        if self.augment:
            signal = signal + np.random.normal(0, 0.1, signal.shape).astype(np.float32)
        return torch.from_numpy(signal), index % 3  # planted


torch.manual_seed(7)
if "--clean" in sys.argv:
    np.random.seed(7)

dataset = Signals()
loader = DataLoader(dataset, batch_size=8, shuffle=True, num_workers=0)
model = nn.Sequential(nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-2)
criterion = nn.CrossEntropyLoss()

for epoch in range(2):
    dataset.augment = epoch > 0
    for signals, labels in loader:
        optimizer.zero_grad()
        criterion(model(signals), labels).backward()
        optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
print("digest", hashlib.sha256(weights).hexdigest())
