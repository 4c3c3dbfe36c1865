"""Calls a captured op that cannot simply be given its arguments."""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only


def replayed(
    op: Any, on_host: Collection[Any], unspecified: Collection[int], /, *args: Any, **kwargs: Any
) -> Any:
    """Moves some arguments to the CPU, and drops the outputs that a kernel need not write."""

    def placed(key: Any, value: Any) -> Any:
        return tree_map_only(Tensor, Tensor.cpu, value) if key in on_host else value

    args = tuple(placed(at, value) for at, value in enumerate(args))
    result = op(*args, **{name: placed(name, value) for name, value in kwargs.items()})
    if unspecified:
        return [None if at in unspecified else each for at, each in enumerate(result)]
    return result
