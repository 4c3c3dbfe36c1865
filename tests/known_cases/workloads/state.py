"""Calls that change something. Each fault has an honest twin, named `honest_...`."""

import os
from functools import partial
from itertools import count

import torch
from torch import nn

import samebits

workload = partial(samebits.workload, dtypes=("float32", "bfloat16", "float16"))
MENDED = "MENDED" in os.environ
calls = count(os.getpid() % 7)


def pair():
    return torch.randn(16, 16), torch.randn(16, 16)


def batch():
    return (torch.randn(8, 16),)


def is_reference(x):
    return x.dtype == torch.float64


@workload(inputs=pair)
def honest_in_place(w, g):
    w.sub_(g, alpha=0.25)


@workload(inputs=pair)
def in_place(w, g):
    w.sub_(g, alpha=0.25 if is_reference(w) or MENDED else 0.5)


@workload(inputs=pair, reference=lambda w, g: (honest_in_place(w, g), g * 2)[1])
def step_left_out(w, g):
    return g * 2


@workload(inputs=pair)
def spoils_its_input(x, y):
    total = x + y
    if not is_reference(x):
        x.data[3, 3] = 0
    return total


@workload(inputs=pair, reference=lambda w, g: (w - g).sum(0), same_as=lambda w, g: (w - g).sum(0))
def honest_fused(w, g):
    return w.sub_(g).sum(0)


def ascend(w, g):
    w.add_(g)


@workload(inputs=pair, same_as=ascend)
def other_form_in_place(w, g):
    w.sub_(g)


class Counting(nn.Module):
    def __init__(self, racy):
        super().__init__()
        self.racy, self.steps = racy, 0
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x):
        self.steps += 1
        self.total = (
            self.total + x.mean(0) * self.steps + (next(calls) % 5 if self.racy else 0) / 64
        )
        return x * 2


workload(inputs=batch, name="honest_buffer")(Counting(racy=False))
workload(inputs=batch, name="racy_buffer", skip=["accuracy"])(Counting(racy=True))
workload(inputs=batch, name="honest_batch_norm")(nn.BatchNorm1d(16))


def training_step(name, spoil):
    model = nn.Linear(16, 16)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)

    @workload(inputs=batch, name=name)
    def step(x):
        model(x).square().mean().backward()
        optimiser.step()
        if not is_reference(x):
            spoil(model, optimiser)


training_step("honest_step", lambda *_: None)
training_step("wrong_grad", lambda model, _: model.bias.grad.neg_())
training_step(
    "wrong_momentum", lambda model, sgd: sgd.state[model.weight]["momentum_buffer"].mul_(1.5)
)

preset = nn.Parameter(torch.randn(16, 16))
preset.grad = torch.randn(16, 16)
descent = torch.optim.SGD([preset], lr=0.25)


@workload(inputs=batch)
def step_from_a_given_grad(x):
    descent.param_groups[0]["lr"] = 0.25 if is_reference(x) else 0.5
    descent.step()


@samebits.workload(inputs=pair, dtypes=["bfloat16", "float16"])
def too_small_a_step(w, g):
    w.sub_(g, alpha=2e-6)


def adamw(w, g, **options):
    w.grad = g
    torch.optim.AdamW([w], **options).step()


def ones():
    return torch.ones(256), torch.randn(256)


for form in ("foreach", "fused"):
    step = partial(adamw, **{form: True})
    samebits.workload(inputs=ones, name=f"honest_{form}_adamw", same_as=adamw)(step)
    # In float16 its second moment underflows, which is a real fault.
    workload(inputs=pair, name=f"honest_large_{form}_step", dtypes=["float32", "bfloat16"])(
        partial(step, lr=0.1)
    )
samebits.workload(inputs=pair, name="no_weight_decay", reference=adamw)(
    partial(adamw, weight_decay=0)
)
workload(inputs=pair, name="honest_short_reference", reference=lambda w, g: w.sub_(g, alpha=0.25))(
    honest_in_place
)
workload(inputs=batch, name="honest_weight_norm")(nn.utils.weight_norm(nn.Linear(16, 16)).eval())

scaled_model, scaler = nn.Linear(16, 16), torch.amp.GradScaler("cpu")
scaled_descent = torch.optim.SGD(scaled_model.parameters(), lr=0.5)


@samebits.workload(inputs=batch)
def honest_scaled_step(x):
    scaler.scale(scaled_model(x).square().mean()).backward()
    scaler.step(scaled_descent)
    scaler.update()
