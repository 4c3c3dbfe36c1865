import torch

import samebits


@samebits.workload(inputs=lambda: (torch.randn(1024, 1024), torch.randn(1024, 1024)))
def matmul(a, b):
    return a @ b


def collisions():
    return torch.zeros(8), torch.randint(8, (1 << 20,)), torch.randn(1 << 20)


@samebits.workload(inputs=collisions)
def atomic_adds(total, index, values):
    return total.index_add(0, index, values)


@samebits.workload(inputs=lambda: (torch.zeros(1),))
def cards_in_sight(x):
    return x + (1 if x.is_cpu else torch.get_device_module(x.device).device_count())


@samebits.workload(inputs=lambda: (torch.zeros(1),))
def greedy(x):
    return x if x.is_cpu else x.new_empty(1 << 40)[:1].zero_()


@samebits.workload(inputs=lambda: (torch.zeros(4), torch.tensor([3])))
def out_of_bounds(x, index):
    return x[index if x.is_cpu else index + 1000]


@samebits.workload(inputs=lambda: (torch.randn(4),))
def survivor(x):
    return x + 1
