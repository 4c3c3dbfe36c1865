"""Equivalent forms that differ by rounding, and forms with a fault planted in them."""

from functools import partial

import torch
from seeded import image_and_kernel, integers, matrices, normal, uniform
from torch.nn import functional as F

import samebits


def declare(name, function, inputs, **options):
    samebits.workload(inputs=inputs, name=name, **options)(function)


def vector():
    return (normal(0, 4, 50).requires_grad_(),)


def grouped():
    return tuple(
        t.requires_grad_() for t in (uniform(0, 2, 4, 6, 6), uniform(1, 4, 2, 3, 3), uniform(2, 4))
    )


ALL = ["float32", "bfloat16", "float16"]
declare("matmul", torch.matmul, matrices, batch_dim=0)
declare("conv", F.conv2d, image_and_kernel, batch_dim=0)
declare("grouped", partial(F.conv2d, groups=2), grouped, dtypes=ALL)
declare("grouped_no_bias", partial(F.conv2d, groups=2), lambda: grouped()[:2], dtypes=ALL)
declare("module", torch.nn.ConvTranspose1d(4, 6, 3, groups=2), vector)
declare("square", torch.matmul, lambda: (normal(0, 8, 8), normal(1, 8, 8)), batch_dim=0)
declare("all_batched", torch.bmm, lambda: (normal(0, 3, 8, 8), normal(1, 3, 8, 8)), batch_dim=0)
declare("columns", torch.matmul, matrices, batch_dim=(None, 1))
declare("same", F.silu, vector, same_as=lambda x: x * x.sigmoid())
declare("complex", lambda x: x.sin() * x.conj(), vector, dtypes=["complex64"])


class Triple(torch.autograd.Function):
    """Its backward pass reads the upstream gradient as if that were contiguous."""

    @staticmethod
    def forward(ctx, x):
        return x.contiguous() * 3

    @staticmethod
    def backward(ctx, upstream):
        order = sorted(range(upstream.dim()), key=upstream.stride, reverse=True)
        return upstream.permute(order).reshape(upstream.shape) * 3


declare("ignores_strides", Triple.apply, vector, skip=["transforms"])
declare("one_layout", lambda x: x.view(-1).sin(), vector)
declare("by_strides", lambda x: x.as_strided((3, 3), (7, 1)), vector)
declare("branches", lambda x: x.sin() if x.sum() > 0 else x.cos(), vector)
declare(
    "racy_twice",
    lambda x, index: x[index].sin(),
    lambda: (uniform(4, 100).requires_grad_(), integers(1, 100, 200_000)),
)

declare("not_same", F.gelu, vector, same_as=partial(F.gelu, approximate="tanh"))
declare("other_gradient", torch.square, vector, same_as=lambda x: x * x.detach())


def count_with_zeros(x):
    return (x >= 0).sum()


declare("counts", torch.count_nonzero, lambda: torch.arange(5), same_as=count_with_zeros)
declare("leaks_between_rows", lambda x: x - x.mean(), vector, batch_dim=0)
declare("has_no_rows", torch.sum, vector, batch_dim=0)
declare("minds_its_layout", lambda x: x * (1 + (x.stride(-1) != 1)), vector)
declare("minds_its_alignment", lambda x: x * (1 + x.storage_offset()), lambda: normal(0, 50))


def square(**faults):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        @(torch.autograd.function.once_differentiable if "once" in faults else lambda f: f)
        def backward(ctx, gradient):
            (x,) = ctx.saved_tensors
            return 2 * gradient * (x.detach() if "detached" in faults else x)

        @staticmethod
        def jvp(ctx, tangent):
            return faults.get("jvp", 2) * tangent * ctx.saved_tensors[0]

        @staticmethod
        def vmap(info, dims, x):
            return Square.apply(x.flip(dims[0]) if "vmap" in faults else x), dims[0]

    return Square.apply


declare("right_function", square(), vector)
declare("wrong_jvp", square(jvp=2.1), vector)
declare("wrong_vmap", square(vmap=True), vector)
declare("wrong_second_order", square(detached=True), vector)
declare("once", square(once=True), vector)
