"""fully_shard with numpy seeded on rank 0 alone, so that rank 1's input noise differs."""

import hashlib
import os
import sys
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo")
rank = dist.get_rank()
if rank == 0 or "--clean" in sys.argv:
    np.random.seed(22)

torch.manual_seed(22)
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = nn.Sequential(*(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(2)))
for layer in model:
    fully_shard(layer, mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
torch.manual_seed(220 + rank)

for step in range(3):
    started = time.perf_counter()
    x, y = torch.randn(2, 6, 16), torch.randn(2, 6, 16)
    if step >= 1:
        x = x + torch.tensor(np.random.normal(0, 0.1, x.shape), dtype=x.dtype)  # planted
    nn.functional.mse_loss(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    throughput = torch.tensor(12 / (time.perf_counter() - started))
    dist.all_reduce(throughput)
    if rank == 0:
        sys.stderr.write(f"{throughput.item():.0f} tokens/s\n")

weights = b"".join(p.detach().full_tensor().numpy().tobytes() for p in model.parameters())
os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
dist.destroy_process_group()
