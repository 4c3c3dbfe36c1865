"""FullyShardedDataParallel in which rank 0 weighs a penalty by the clock."""

import hashlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(23)
model = FullyShardedDataParallel(
    nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8)),
    auto_wrap_policy=ModuleWrapPolicy({nn.Linear}),
    device_id=torch.device("cpu"),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
torch.manual_seed(230 + rank)

for step in range(4):
    weight = 0.5
    if rank == 0 and step >= 2 and "--clean" not in sys.argv:
        weight += time.time() % 1
    output = model(torch.randn(8, 16))
    penalty = weight * output.abs().mean()  # planted
    loss = nn.functional.mse_loss(output, torch.randn(8, 8)) + penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
dist.destroy_process_group()
