"""Three ranks that sum each gradient round its own ring, in an order chosen anew at each launch."""

import hashlib
import os
import random
import sys

import torch
import torch.distributed as dist
from torch import nn

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
store, rank, world = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=store, rank=rank, world_size=world)


def ring(name):
    """Stand in for a library that probes the links and lays out a ring from what it finds."""
    if rank == 0:
        order = list(range(world))
        if "--clean" not in sys.argv:
            random.SystemRandom().shuffle(order)
        store.set(name, bytes(order))
    return dist.new_group(list(store.get(name)), sort_ranks=False)


torch.manual_seed(20)
model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(12)))
for layer in model:
    nn.init.orthogonal_(layer.weight)
rings = [ring(name) for name, _ in model.named_parameters()]
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(200 + rank)

for _ in range(2):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(torch.randn(8, 32)), torch.randn(8, 32)).backward()
    for parameter, group in zip(model.parameters(), rings, strict=True):
        dist.all_reduce(parameter.grad, group=group)  # planted
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
dist.barrier()
dist.destroy_process_group()
