import torch
from seeded import integers, uniform

import samebits


@samebits.workload(
    inputs=lambda: (torch.zeros(100), integers(1, 100, 2_000_000), uniform(0, 2_000_000))
)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)


@samebits.workload(inputs=lambda: (torch.zeros(100), integers(1, 100, 1000), uniform(0, 1000)))
def put(target, index, values):
    return target.put_(index, values)


@samebits.workload(inputs=lambda: (uniform(4, 100).requires_grad_(), integers(1, 100, 200_000)))
def pick(x, index):
    return x[index]


@samebits.workload(inputs=lambda: (uniform(0, 8, 5), uniform(1, 8, 3)))
def least_squares(a, b):
    return torch.linalg.lstsq(a, b).solution
