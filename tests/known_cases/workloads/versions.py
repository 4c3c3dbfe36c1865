import torch
from seeded import normal

import samebits


def rank_deficient():
    a = normal(1, 6, 4)
    a[:, 0] = 0
    return a, normal(2, 6, 1)


@samebits.workload(inputs=rank_deficient)
def least_squares(a, b):
    return torch.linalg.lstsq(a, b).solution
