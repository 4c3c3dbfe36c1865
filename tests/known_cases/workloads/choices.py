"""Layers that route, round or cast, each as it should be and with a usual mistake."""

import torch
from seeded import normal

import samebits

ALL = ["float32", "bfloat16", "float16"]


def experts(x, router, weights, renormalise=True):
    shares, chosen = (x @ router).softmax(-1).topk(2)
    if renormalise:
        shares = shares / shares.sum(-1, keepdim=True)
    return (torch.einsum("td,tkdf->tkf", x, weights[chosen]) * shares[..., None]).sum(1)


def experts_in_float32(x, router, weights):
    return experts(x.float(), router.float(), weights.float()).to(x.dtype)


def fake_quantised(x, rounding=torch.round):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return rounding(x / scale) * scale


def by_reciprocal(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x * scale.reciprocal()).round() * scale


def to_int8(x):
    return (x * 2).round().clamp(-8, 7).to(torch.int8)


def declare(name, function, inputs, intended, dtypes):
    for how in ("same_as", "reference"):
        options = {"inputs": inputs, "dtypes": dtypes, how: intended}
        samebits.workload(name=f"{name}_{how}", **options)(function)


for seed in range(2):

    def routed(seed=3 * seed):
        return normal(seed, 64, 16), normal(seed + 1, 16, 4) / 4, normal(seed + 2, 4, 16, 16) / 4

    declare(f"right_experts{seed}", experts_in_float32, routed, experts, ALL)
    declare(f"wrong_experts{seed}", lambda *x: experts(*x, renormalise=False), routed, experts, ALL)


def rows():
    return (normal(0, 64, 32),)


declare("right_fake", by_reciprocal, rows, fake_quantised, ALL)
declare("wrong_fake", lambda x: fake_quantised(x, torch.floor), rows, fake_quantised, ["float32"])
declare("right_int8", lambda x: (x + x).round().clamp(-8, 7).char(), rows, to_int8, ALL)
declare("wrong_int8", lambda x: (x * 2).clamp(-8, 7).char(), rows, to_int8, ALL)


class HalfOfSilu(torch.autograd.Function):
    """Its backward forgets the second term."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].sigmoid()


def norm(x):
    wide = x.float()
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return wide.softmax(-1, dtype=torch.float32).type_as(x)


def tracked():
    return (normal(0, 8, 32).requires_grad_(),)


@samebits.workload(inputs=tracked, dtypes=ALL)
def right_upcast(x):
    return norm(torch.nn.functional.silu(x))


@samebits.workload(inputs=tracked, dtypes=ALL)
def wrong_upcast(x):
    return norm(HalfOfSilu.apply(x))


@samebits.workload(inputs=tracked, same_as=torch.sin)
def detached(x):
    return x.detach().sin()


@samebits.workload(inputs=tracked, same_as=torch.sin, skip=["backward"])
def detached_on_purpose(x):
    return x.detach().sin()


@samebits.workload(inputs=rows, reference=lambda x: x)
def dropped(x):
    return torch.nn.functional.dropout(x)


@samebits.workload(inputs=lambda: (normal(0, 3, 8, 4), torch.tensor([5, 8, 3])), invariant="batch")
def trimmed(x, lengths):
    return x[:, : lengths.max()] * 2


def grouped_operands():
    flat, stacked = normal(0, 16, 16).requires_grad_(), normal(1, 3, 16, 16).requires_grad_()
    return flat, stacked, torch.tensor([8, 8, 16], dtype=torch.int32)


@samebits.workload(inputs=grouped_operands, dtypes=["float32", "bfloat16"])
def grouped(flat, stacked, ends):
    pairs = [(flat, stacked, ends), (stacked, flat, ends), (stacked, stacked, None)]
    return [torch._grouped_mm(*each) for each in pairs]


def operands():
    return normal(0, 64, 32), normal(1, 32, 100) / 6


def filtered(x, weights, kept=10):
    logits = x @ weights
    return logits.masked_fill(logits < logits.topk(kept).values[:, -1:], -torch.inf)


def selected(x, weights, threshold=0.5):
    shares = (x @ weights).sigmoid()
    return shares[shares > threshold]


declare("right_filter", lambda *x: filtered(*x), operands, filtered, ALL)
declare("wrong_filter", lambda *x: filtered(*x, kept=15), operands, filtered, ALL)
declare("right_selection", lambda *x: selected(*x), operands, selected, ALL)
declare("wrong_selection", lambda *x: selected(*x, threshold=0.8), operands, selected, ALL)


@samebits.workload(inputs=lambda: [x.requires_grad_() for x in operands()], dtypes=["bfloat16"])
def selection_with_gradients(x, weights):
    return selected(x, weights)
