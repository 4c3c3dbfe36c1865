import itertools

import numpy as np
import torch

import samebits


def uniform(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).random(shape) * 2 - 1).float()


def integers(seed, high, count):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, high, count))


def accumulate_inputs():
    return torch.zeros(100), integers(1, 100, 500_000), uniform(0, 500_000)


def pick_inputs():
    return uniform(4, 100).requires_grad_(), integers(1, 100, 200_000)


def product_inputs():
    return uniform(1, 64, 1024), uniform(2, 1024, 64)


@samebits.workload(inputs=accumulate_inputs)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)


@samebits.workload(inputs=pick_inputs)
def pick(x, index):
    return x[index]


@samebits.workload(inputs=product_inputs, dtypes=["float32", "bfloat16"])
def product(a, b):
    return a @ b


@samebits.workload(inputs=lambda: (uniform(3, 50).requires_grad_(),))
def dropout(x):
    return torch.dropout(x, 0.5, train=True)


@samebits.workload(inputs=lambda: (torch.tensor([0.0, 1.0, -1.0], requires_grad=True),))
def kinked(x):
    return x.relu()


@samebits.workload(inputs=lambda: (uniform(5, 8).requires_grad_(),))
def wrong_gradient(x):
    y = x.clone()
    y.register_hook(lambda gradient: 2 * gradient)
    return y


calls = itertools.count(1)


@samebits.workload(inputs=lambda: (uniform(6, 8),))
def rarely_wrong(x):
    """More calls than a sweep makes of it."""
    return x * (2 if next(calls) % 30 == 0 else 1)


@samebits.workload(inputs=lambda: (uniform(7, 8),))
def broken(x):
    raise ValueError("planted")
