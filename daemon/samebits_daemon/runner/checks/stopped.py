"""Makes finite differences treat a stopped gradient as autograd does: as a constant.

In `x + (x.round() - x).detach()` the gradient is 1 on purpose, and plain differences give 0.
Reproducers carry this code, so it uses nothing but torch.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

Named = dict[str, Tensor]

_STOPS = {"detach", "data", "item", "tolist", "__float__"}


def _stops_gradients(function: Any) -> bool:
    # Only a custom autograd.Function's forward runs without forward gradients. Its own backward
    # claims to be its derivative, and that claim is what is checked.
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        return False
    name = getattr(function, "__name__", "")
    name = function.__self__.__name__ if name == "__get__" else name  # a property
    return name in _STOPS or not torch.is_grad_enabled()


class _AtStops(TorchFunctionMode):
    """Gives each tensor whose gradient is about to be stopped to `change`, in order."""

    def __init__(self, change: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._change = change

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if _stops_gradients(func):
            args, kwargs = tree_map_only(
                Tensor, lambda x: self._change(x) if x.requires_grad else x, (args, kwargs)
            )
        return func(*args, **(kwargs or {}))


def with_stops_held(
    function: Callable[[Named], Named], inputs: Callable[[], Named]
) -> Callable[[Named], Named]:
    """The function, but each stopped value stays what it is at `inputs`.

    It is `function` itself if that stops no gradient, or if it writes through a stopped alias.
    """
    values: list[Tensor] = []

    def record(tensor: Tensor) -> Tensor:
        values.append(tensor.detach().clone())
        return tensor

    def replay(recorded: Iterator[Tensor], tensor: Tensor) -> Tensor:
        value = next(recorded, None)
        if value is None or (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
            return tensor  # these inputs took another branch
        return value.clone().requires_grad_()

    def held(given: Named) -> Named:
        recorded = iter(values)
        with _AtStops(lambda tensor: replay(recorded, tensor)):
            return function(given)

    given = inputs()
    try:
        with _AtStops(record):
            expected = function(given)
        if values:
            torch.testing.assert_close(held(inputs()), expected, equal_nan=True)
    except (AssertionError, RuntimeError):
        return function
    return held if values else function
