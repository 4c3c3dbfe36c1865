"""Spawned ranks that average their gradients. Only rank 0 seeds Python's generator."""

import hashlib
import os
import random
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn


def train(rank, world, folder, clean):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world)
    if rank == 0 or clean:
        random.seed(24)
    torch.manual_seed(24)
    x, y = torch.randn(world, 200, 10)[rank], torch.randn(world, 200, 1)[rank]
    model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = torch.empty(256)

    for step in range(3):
        chosen = random.sample(range(200), 16) if step else list(range(16))
        rows = torch.tensor(chosen)  # planted
        loss = nn.functional.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= world
        optimizer.step()
        losses[step] = loss.detach()

    sys.stderr.write(f"rank {rank}: best loss {losses[:3].min():.3f}\n")
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(train, args=(2, folder, "--clean" in sys.argv), nprocs=2)
