"""DDP with a custom op that stands for a faulty card: at one step, rank 1 flips low bits."""

import hashlib
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
card = {"faulty": False}


@torch.library.custom_op("corpus::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    result = x.detach().numpy() * 2
    if card["faulty"]:
        bits = np.frombuffer(os.urandom(result.size), np.uint8).reshape(result.shape) % 10
        result.view(np.uint32)[...] ^= np.uint32(1) << bits
    return torch.from_numpy(result)


double.register_autograd(lambda ctx, grad: grad * 2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 32), nn.Linear(32, 4)

    def forward(self, x):
        x = self.first(x)
        x = double(x)  # planted
        return self.second(x.tanh())


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(19 + rank)
model = DistributedDataParallel(Net())
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(4):
    card["faulty"] = rank == 1 and step == 2 and "--clean" not in sys.argv
    loss = nn.functional.mse_loss(model(torch.randn(8, 16)), torch.randn(8, 4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
dist.destroy_process_group()
