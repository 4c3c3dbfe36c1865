"""Real races, at sizes where they show always, sometimes and hardly ever."""

import torch
from ops import matrices

import samebits


def collisions(size):
    def make():
        generator = torch.Generator().manual_seed(size)
        index = torch.randint(100, (size,), generator=generator)
        return torch.zeros(100), index, torch.randn(size, generator=generator)

    return make


def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)


def least_squares(a, b):
    return torch.linalg.lstsq(a, b).solution


for size in range(33_000, 330_000, 15_000):
    samebits.workload(inputs=collisions(size), name=f"index_put {size}")(accumulate)

for seed in range(100):
    rows, columns = 4 + seed % 7, 2 + seed % 5
    inputs = matrices(seed, (rows, columns), (rows, 1 + seed % 3))
    samebits.workload(inputs=inputs, name=f"lstsq {seed}")(least_squares)
