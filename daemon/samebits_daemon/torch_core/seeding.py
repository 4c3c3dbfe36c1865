"""Puts every global source of random numbers into a known state."""

import random

import numpy as np
import torch


def seed_everything(seed: int = 0, device: torch.device | None = None) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if device is None or device.type == "cpu":
        # torch.manual_seed takes a millisecond, to note the seed for accelerators not yet started.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
