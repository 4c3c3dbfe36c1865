"""Functions that hold their weights. Each process makes other ones, as two nodes may."""

import os

import torch
from seeded import integers, normal
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits

torch.manual_seed(os.getpid())
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
recurrent, embedding = nn.GRU(8, 4), nn.Embedding(10, 8)
scale = nn.Parameter(torch.randn(8))
optimizer = torch.optim.Adam(model.parameters())


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, factor):
        ctx.save_for_backward(x, weight)
        ctx.factor = factor
        return x * weight

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient * weight, ctx.factor * (gradient * x).sum(0), None


def declare(name, function, inputs=lambda: normal(0, 5, 8), **options):
    dtypes = ["float32", "bfloat16", "float16"]
    samebits.workload(inputs=inputs, name=name, dtypes=dtypes, **options)(function)


def train(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss, model(x).detach()


declare("plain", lambda x: model(x))
declare("recurrent", lambda x: recurrent(x))
declare("tokens", lambda ids: model(embedding(ids)), lambda: integers(0, 10, 6))
declare("checkpointed", lambda x: checkpoint(model, x, use_reentrant=False))
declare("custom", lambda x: model(Scale.apply(x, scale, 1.0)))
declare("two_forms", model, same_as=lambda x: model[2](model[:2](x)))
samebits.workload(inputs=lambda: normal(0, 5, 8))(train)

declare("wrong_weight_gradient", lambda x: model(Scale.apply(x, scale, 1.1)))
declare("wrong_form", lambda x: x * scale, same_as=lambda x: Scale.apply(x, scale, 2.0))
