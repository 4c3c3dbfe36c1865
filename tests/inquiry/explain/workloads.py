import itertools

import numpy as np
import torch
from models import RacyBackward, RacyForward, Transformer, tokens

import samebits

CALLS = itertools.count()

samebits.workload(inputs=tokens, name="racy_forward")(Transformer(RacyForward))
samebits.workload(inputs=tokens, name="racy_backward")(Transformer(RacyBackward))


def uniform():
    return (torch.from_numpy(np.random.default_rng(0).random(200_000) * 2 - 1).float(),)


@samebits.workload(inputs=uniform)
def total(x):
    return (x * 2).sum().abs()


@samebits.workload(inputs=lambda: (torch.randn(64),))
def gate(x):
    return (x * 2).sigmoid() * x


@samebits.workload(inputs=lambda: (torch.randn(64),))
def shuffled_race(x):
    """It stands in for a race, which needs several threads."""
    return x[np.random.permutation(64)] * (1 + next(CALLS) * (torch.get_num_threads() > 1))
