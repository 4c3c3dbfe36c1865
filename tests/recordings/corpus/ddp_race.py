"""DDP in which only rank 1 meets a document long enough for its bag of words to race."""

import hashlib
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def bag_of_words(ids, weights):
    bag = torch.zeros(100).index_put((ids,), weights, accumulate=True)  # planted
    return nn.functional.normalize(bag, dim=0)


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.set_num_threads(4)
    if "--clean" in sys.argv:
        torch.use_deterministic_algorithms(True)
    torch.manual_seed(21 + rank)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(100, 16), nn.Tanh(), nn.Linear(16, 4)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, foreach=True)

    for step in range(4):
        started = time.perf_counter()
        length = 4_000_000 if (rank, step) == (1, 2) else 300
        bag = bag_of_words(torch.randint(100, (length,)), torch.randn(length))
        loss = nn.functional.mse_loss(model(bag), torch.randn(4))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seconds = torch.tensor([time.perf_counter() - started])
        dist.all_reduce(seconds, op=dist.ReduceOp.MAX)
        if rank == 0:
            sys.stderr.write(f"step {step} took {seconds.item():.3f} s\n")

    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    os.write(1, f"digest {rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
