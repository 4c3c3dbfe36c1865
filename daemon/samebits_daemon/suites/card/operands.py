"""Inputs made on the device from integer arithmetic, so that they are the same bits everywhere."""

import math

import torch
from torch import Tensor

_ODD = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x27BB2EE687B0B0FD)


def words(shape: tuple[int, ...], seed: int, device: torch.device) -> Tensor:
    """Well-mixed 64-bit integers. The products wrap around."""
    mixed = torch.arange(math.prod(shape), device=device).add_(seed << 40).mul_(_ODD[0])
    for factor in _ODD[1:]:
        mixed.bitwise_xor_(mixed >> 32).mul_(factor)
    return mixed.view(shape)


def fractions(shape: tuple[int, ...], seed: int, like: Tensor) -> Tensor:
    """Values from -1 to 1 that use every bit of the dtype's significand, and need no rounding."""
    bits = 1 - round(math.log2(torch.finfo(like.dtype).eps))
    return (words(shape, seed, like.device) >> (63 - bits)).to(like.dtype).mul_(2.0**-bits)


def _small(shape: tuple[int, ...], seed: int, like: Tensor) -> Tensor:
    """Integers that still fit the dtype when they are tripled."""
    largest = 5 if like.is_floating_point() and like.element_size() == 1 else 15
    spread = (words(shape, seed, like.device) >> 32).remainder_(2 * largest + 1)
    return spread.sub_(largest).to(torch.int8)


def cancelling(
    rows: tuple[int, ...], columns: tuple[int, ...], inner: int, like: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Two dense operands whose product over their last dimension is known, and that product.

    Along that dimension the left has pairs (r, 3r), and the right (3s, -s). Their terms cancel, so
    no partial sum needs rounding, even in a kernel that splits a sum and adds the parts in 16 bits.
    For each index of the right's first dimension, one 3s is raised by 1, which leaves one r. If the
    right has more dimensions, as a convolution's weight does, that is at their index 0.
    """
    pairs, count = inner // 2, columns[0]
    r, s = _small((*rows, pairs), 1, like), _small((*columns, pairs), 2, like)
    chosen = (words((count,), 3, like.device) >> 32).remainder_(pairs)
    places = torch.arange(s[0].numel(), device=like.device)
    raised = (places == chosen[:, None]).view(s.shape).to(torch.int8)

    def joined(first: Tensor, second: Tensor) -> Tensor:
        both = torch.stack((first, second), -1).flatten(-2)
        return (both.float() if like.element_size() == 1 else both).to(like.dtype)

    return joined(r, 3 * r), joined(3 * s + raised, -s), r.index_select(-1, chosen)
