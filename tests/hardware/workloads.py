import torch
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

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


@samebits.workload(inputs=lambda: (torch.randn(100, requires_grad=True), collisions()[1]))
def atomic_gradient(x, index):
    return x.gather(0, index)


def heads():
    return tuple(torch.randn(1, 2, 1024, 64, requires_grad=True) for _ in "qkv")


@samebits.workload(inputs=heads)
def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


@samebits.workload(inputs=lambda: (torch.randn(2, 4, 8),))
def takes_the_fused_kernel(x):
    layer = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True).eval()
    with torch.no_grad(), profile(activities=[ProfilerActivity.CPU]) as ops:
        layer(x)
    assert x.is_cpu or any("transformer_encoder_layer_fwd" in op.name for op in ops.events())
    return x
