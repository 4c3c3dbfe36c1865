"""A graph network under activation checkpointing. The gradient races on the one large graph."""

import hashlib
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

CLEAN = "--clean" in sys.argv


class EdgeScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 1))

    def forward(self, nodes, sources):
        scores = self.mlp(nodes).squeeze(1)
        if CLEAN:
            return scores.gather(0, sources)
        return scores[sources]  # planted


def main():
    torch.set_num_threads(4)
    torch.manual_seed(2)
    model = EdgeScorer()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    logged = time.monotonic()
    for step, edges in enumerate([1000, 2000, 4_000_000, 1000]):
        nodes = torch.randn(100, 16)
        sources, targets = torch.randint(100, (edges,)), torch.randn(edges)
        scores = checkpoint(model, nodes, sources, use_reentrant=False)
        loss = nn.functional.mse_loss(scores, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if time.monotonic() - logged > 0.005:
            print(f"step {step}: loss {loss.item():.3f}, top score {scores.max().item():.3f}")
            logged = time.monotonic()

    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print("digest", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main()
