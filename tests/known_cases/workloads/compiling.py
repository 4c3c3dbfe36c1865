import os

import torch
from seeded import integers, matrices, normal, uniform

import samebits


@samebits.workload(
    inputs=lambda: (torch.zeros(100), integers(1, 100, 200_000), uniform(0, 200_000))
)
def index_add(total, index, values):
    return total.index_add(0, index, values)


for size in (64, 200_000):
    samebits.workload(inputs=lambda size=size: (normal(1, size),), name=f"round_trip_{size}")(
        lambda x: x.half().float() * 2
    )


@samebits.workload(inputs=lambda: (matrices()[0].requires_grad_(),), dtypes=["bfloat16"])
def fused(a):
    return a * a + a


@samebits.workload(inputs=lambda: (normal(1, 8),))
def graph_break(x):
    return x.sin() if x.sum().item() > 0 else x.cos()


@samebits.workload(inputs=lambda: (normal(1, 8),))
def nothing_to_compile(x):
    return x


@samebits.workload(inputs=lambda: (normal(1, 4, 8), normal(2, 8, 8).requires_grad_()))
def saves_an_activation(x, weight):
    return torch.nn.functional.gelu(x @ weight)


def note_each_graph(graph):
    with open(os.environ["GRAPH_NOTES"], "a") as notes:  # noqa: PTH123
        cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
        print(torch._inductor.config.deterministic, cache, file=notes)


if "GRAPH_NOTES" in os.environ:
    import torch._inductor.config

    torch._inductor.config.post_grad_custom_post_pass = note_each_graph
