"""Stand-ins for custom kernels, which refuse some dtypes. Each is right, or wrong by a fifth."""

import torch
from seeded import normal
from torch.nn import functional as F

import samebits

NARROW = ["bfloat16", "float16"]
ALL = ["float32", *NARROW]
layer = torch.nn.Linear(64, 64)


def refusing(function, *refused, wrong_in=()):
    def kernel(x):
        assert x.dtype not in refused, "unsupported dtype"
        return function(x) * (1.2 if x.dtype in wrong_in else 1.0)

    return kernel


def declare(name, function, dtypes, **options):
    def inputs():
        return normal(0, 32, 64).requires_grad_()

    samebits.workload(inputs=inputs, name=name, dtypes=dtypes, **options)(function)


def cancelling(x):
    """Its rounding error is far above eps times its result, so it needs a floor."""
    return (x + 64).mean(-1) - 64


SIXTEEN = (torch.bfloat16, torch.float16)
for verdict, wrong_in in {"right": (), "wrong": (torch.float32, *SIXTEEN)}.items():
    kernel = refusing(torch.tanh, torch.float64, wrong_in=wrong_in)
    declare(f"{verdict}_with_reference", kernel, ALL, reference=torch.tanh)
    kernel = refusing(layer, torch.float64, wrong_in=wrong_in)
    declare(
        f"{verdict}_with_weights",
        kernel,
        ALL,
        reference=lambda x: F.linear(x, layer.weight, layer.bias),
    )
    kernel = refusing(torch.tanh, torch.float64, wrong_in=wrong_in[1:])
    declare(f"{verdict}_in_float32", kernel, NARROW)

declare("cancels_in_float32", refusing(cancelling, torch.float64), NARROW)
declare("float32_only", refusing(torch.tanh, torch.float64), ["float32"])
declare("narrow_only", refusing(torch.tanh, torch.float64, torch.float32), NARROW)
declare("skipped", refusing(torch.tanh, torch.float64), ["float32"], skip=["accuracy"])
declare("other_weights", layer, ["float32"], reference=lambda x: x @ torch.eye(64))
