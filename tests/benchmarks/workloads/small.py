"""One small workload. Run as a script, it prints the seconds of five `samebits.check` calls."""

import time

import torch

import samebits


def inputs():
    return (torch.randn(8, 8, requires_grad=True),)


@samebits.workload(inputs=inputs)
def small(x):
    return torch.tanh(x @ x)


if __name__ == "__main__":
    for factor in range(1, 6):
        began = time.perf_counter()
        samebits.check(lambda x, factor=factor: factor * torch.tanh(x @ x), *inputs())
        print(time.perf_counter() - began)
