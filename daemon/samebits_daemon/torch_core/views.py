"""Removes from a storage whatever its tensors do not show.

A view such as `table[:, 0]` shares its storage with the other columns, which may be private.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class View(NamedTuple):
    """Where a tensor's elements are in a flat one."""

    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    @property
    def end(self) -> int:
        """One past its last element."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + sum((size - 1) * step for size, step in steps) + 1

    def covers(self, length: int) -> bool:
        """Whether it holds each element of a flat tensor of this length exactly once."""
        covered = 1
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and step != covered:
                return False
            covered *= size
        return covered == length and not self.offset


def zeroed_outside(flat: Tensor, views: Iterable[View]) -> Tensor:
    """With zeros in each element that no view holds. It is `flat` itself if there is none."""
    views = list(views)
    if any(view.covers(len(flat)) for view in views):
        return flat
    hidden = torch.ones(len(flat), dtype=torch.bool, device=flat.device)
    for shape, strides, offset in views:
        # An expanded dimension may be huge, and shows nothing new.
        shape = [size if step else min(size, 1) for size, step in zip(shape, strides, strict=True)]
        if all(shape):
            hidden.as_strided(shape, strides, offset).fill_(False)
    if not hidden.any():
        return flat
    elements = flat.view(torch.uint8).view(len(flat), flat.element_size())  # of any dtype
    return elements.masked_fill(hidden[:, None], 0).flatten().view(flat.dtype)
