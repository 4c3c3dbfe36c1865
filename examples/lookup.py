"""A table lookup whose backward pass adds atomically. Try: samebits run examples/lookup.py"""

import torch

import samebits


def inputs():
    return torch.randn(100, requires_grad=True), torch.randint(100, (500_000,))


@samebits.workload(inputs=inputs)
def lookup(table, index):
    return table[index].sin()
