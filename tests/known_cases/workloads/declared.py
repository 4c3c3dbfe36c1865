"""Forms that a user declares, right and wrong, with and without random numbers."""

import copy

import torch
from seeded import normal
from torch.nn import functional as F

import samebits

ALL = ["float32", "bfloat16", "float16"]


def declare(name, function, **options):
    def inputs():
        return normal(0, 8, 32).requires_grad_()

    samebits.workload(inputs=inputs, name=name, dtypes=ALL, **options)(function)


def steps(x, count):
    for _ in range(count):
        x = F.dropout(x, 0.25).tanh()
    return x


def resumed(x, *, restores_the_generator):
    x, state = steps(x, 2), torch.get_rng_state()
    torch.manual_seed(1)  # as a new process would
    if restores_the_generator:
        torch.set_rng_state(state)
    return steps(x, 2)


def unbroken(x):
    return steps(x, 4)


def halves(x):
    return x[:2].mean() / 2 + x[2:].mean() / 2


declare("undeclared", torch.sin)
declare("skipped", halves, same_as=torch.mean, skip="variants")
declare("draws_by_row", lambda x: x * torch.rand(int((x > 0).sum())).sum(), batch_dim=0)

declare("right_same_as", F.silu, same_as=lambda x: x * x.sigmoid())
declare("wrong_same_as", halves, same_as=torch.mean)
declare("right_rows", lambda x: x - x.mean(1, keepdim=True), batch_dim=0)
declare("wrong_rows", lambda x: x - x.mean(0, keepdim=True), batch_dim=0)
declare("right_random_rows", lambda x: F.dropout(x - x.mean(1, keepdim=True)), batch_dim=0)
declare("wrong_random_rows", lambda x: F.dropout(x - x.mean(0, keepdim=True)), batch_dim=0)
for verdict, restores in {"right": True, "wrong": False}.items():
    declare(
        f"{verdict}_resumption",
        lambda x, restores=restores: resumed(x, restores_the_generator=restores),
        same_as=unbroken,
    )
declare("wrong_draws_alone", torch.sin, same_as=lambda x: F.dropout(x.sin()))


model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.LayerNorm(32), torch.nn.LayerNorm(32))


def with_own_weights(factor):
    own = copy.deepcopy(model)

    def form(x):
        weight = own[0].weight * factor + own[0].weight.detach() * (1 - factor)
        return own[2](own[1](F.linear(x, weight, own[0].bias)))

    return form


declare("right_own_weights", model, same_as=with_own_weights(1))
declare("wrong_own_weights", model, same_as=with_own_weights(2))
