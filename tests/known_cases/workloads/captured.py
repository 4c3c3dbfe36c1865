"""Functions that hold their weights. Each process makes other ones, as two nodes may."""

import copy
import os

import numpy as np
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
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
fixed = nn.Linear(8, 4)
twin = copy.deepcopy(fixed)
on_the_array = torch.from_numpy(array := np.zeros(8, np.float32))
compiled_model = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.GELU()), backend="aot_eager")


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


def descend(layer, x):
    layer(x).square().mean().backward()
    for weight in layer.parameters():
        weight.data -= 0.1 * weight.grad
    return layer(x)


def train(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss, model(x).detach()


declare("plain", lambda x: model(x))
declare("recurrent", lambda x: recurrent(x))
declare("tokens", lambda ids: model(embedding(ids)), lambda: integers(0, 10, 6))
declare("checkpointed", lambda x: checkpoint(model, x, use_reentrant=False))
declare("reentrant", lambda x: checkpoint(model, x * scale, use_reentrant=True))
for verdict, keeps in {"right": True, "wrong": False}.items():
    declare(
        f"{verdict}_redraw",
        lambda x, keeps=keeps: checkpoint(
            nn.functional.dropout, x * scale, use_reentrant=True, preserve_rng_state=keeps
        ),
    )
declare("custom", lambda x: model(Scale.apply(x, scale, 1.0)))
declare("two_forms", model, same_as=lambda x: model[2](model[:2](x)))
declare("moves_its_model", lambda x: model.to(x)(x) * model(x).detach())
declare("twin_without_gradients", lambda x: x * scale, same_as=lambda x: x * scale.detach())
declare("copied_twin", lambda x: model(x), same_as=lambda x: copy.deepcopy(model)(x))

once = samebits.workload(inputs=lambda: normal(0, 5, 8))
once(train)


@once
def scheduled(x):
    outputs = train(x)
    schedule.step()
    return outputs


@samebits.workload(inputs=lambda: normal(0, 5, 8), same_as=lambda x: descend(twin, x))
def by_hand(x):
    return descend(fixed, x)


@once
def scaled_in_place(x):
    return model(x).sigmoid().mul_(255)


@samebits.workload(inputs=lambda: normal(0, 5, 8), same_as=lambda x: x + 7)
def staged(x):
    array[:] = 7
    return x + on_the_array


@once
def compiled(x):
    return compiled_model(x)


declare("wrong_weight_gradient", lambda x: model(Scale.apply(x, scale, 1.1)))
declare("wrong_form", lambda x: x * scale, same_as=lambda x: Scale.apply(x, scale, 2.0))
