"""Shortens the lists of a foreach op or a fused optimiser, each of which holds a whole model."""

import re
from typing import Any

from torch import Tensor

from samebits_daemon.torch_core.ops import Args, tensors_in

_OVER_LISTS = re.compile(r"aten\.(_amp)?_(foreach_\w+|fused_(adamw?|sgd|adagrad)_?)")


def shortened(name: str, args: Args, most: int) -> Args:
    """The arguments with as many items of each list as fit in `most` bytes, and at least one.

    The smallest come first, and each shape is taken once before any is taken again.
    """
    if not (_OVER_LISTS.fullmatch(name) and args and isinstance(args[0], list)):
        return args
    count = len(args[0])

    def is_list(value: Any) -> bool:
        if isinstance(value, Tensor):  # one scalar for each item
            return name.startswith("aten._foreach_addc") and value.shape == (count,)
        return isinstance(value, list) and len(value) == count

    lists = [each for each in args if is_list(each) and isinstance(each, list)]
    order: list[tuple[bool, int, int]] = []
    seen: set[object] = set()
    for at in range(count):
        tensors = list(tensors_in([each[at] for each in lists]))
        form = tuple((each.shape, each.dtype) for each in tensors)
        order.append(
            (form in seen, sum(each.numel() * each.element_size() for each in tensors), at)
        )
        seen.add(form)
    kept: list[int] = []
    for _, size, at in sorted(order):
        if size <= most or not kept:
            kept.append(at)
            most -= size
    if len(kept) == count:
        return args
    kept.sort()

    def taken(value: Any) -> Any:
        return value[kept] if isinstance(value, Tensor) else [value[at] for at in kept]

    return tuple(taken(each) if is_list(each) else each for each in args)
