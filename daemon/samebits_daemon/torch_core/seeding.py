"""Puts every global source of random numbers into a known state."""

import random
import sys

import torch


def seed_everything(seed: int = 0, device: torch.device | None = None) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    if device is None or device.type == "cpu":
        torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a millisecond
    else:
        torch.manual_seed(seed)
