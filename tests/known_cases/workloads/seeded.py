"""Inputs that are the same on every machine."""

import numpy as np
import torch


def uniform(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).random(shape) * 2 - 1).float()


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape)).float()


def integers(seed, high, count):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, high, count))


def matrices():
    return uniform(1, 256, 1024), uniform(2, 1024, 256)


def image_and_kernel():
    return uniform(6, 8, 16, 32, 32), uniform(7, 16, 16, 3, 3)
