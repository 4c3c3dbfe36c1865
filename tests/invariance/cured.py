"""Workloads of many ops, with a difference that one flag removes."""

import torch

import samebits


@torch.library.custom_op("cured::split_by_threads", mutates_args=())
def split_by_threads(x: torch.Tensor) -> torch.Tensor:
    return x * (1 + len(x) * (torch.get_num_threads() > 1) / 100)


def deep(x):
    for _ in range(10):
        x = x + x.floor()
    return x


def rows():
    return torch.rand(2, 1)


@samebits.workload(inputs=rows, invariant=samebits.Batch(2))
def in_a_kernel(x):
    return split_by_threads(deep(x))


@samebits.workload(inputs=rows, invariant=samebits.Batch(2))
def in_python(x):
    return deep(x) * (1 + len(x) * (torch.get_num_threads() > 1) / 100)
