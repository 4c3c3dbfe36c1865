"""Random numbers that only samebits seeds, and their twins that the workload seeds."""

import random

import numpy as np
import torch
from torch.nn import functional as F

import samebits

workload = samebits.workload(inputs=lambda: torch.arange(1.0, 17))
OWN = (torch.Generator().manual_seed(5), np.random.default_rng(5), np.random.RandomState(5))
OWN += (random.Random(5),)
FROM_THE_CLOCK = np.random.default_rng()


def shuffled(x):
    return x[np.random.permutation(len(x))]  # numpy.random


@workload
def all_three(x):
    x = shuffled(x.sin())
    x = F.dropout(x)  # torch
    return x * random.random()  # random


@workload
def forgets_numpy(x):
    torch.manual_seed(0)
    return shuffled(F.dropout(x))


@workload
def draws_after_a_fork(x):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x = F.dropout(x)
    return x.sin() + torch.rand(16)  # after the fork


class Forgetful(torch.nn.Module):
    def forward(self, x):
        return F.dropout(x.sin())  # in eval


workload(Forgetful().eval())
workload(torch.nn.Dropout())


@workload
def seeds_all(x):
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    return all_three(x)


@workload
def own_generators(x):
    return torch.rand(16, generator=OWN[0]) + OWN[1].random() + OWN[2].rand() + OWN[3].random()


@workload
def own_unseeded_generator(x):
    return x + FROM_THE_CLOCK.random()
