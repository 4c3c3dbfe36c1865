"""Makes finite differences treat a stopped gradient as autograd does: as a constant.

In `x + (x.round() - x).detach()` the gradient is 1 on purpose, and plain differences give 0.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, is_view, tensors_in, written_by
from samebits_daemon.torch_core.outputs import Function, Tensors

_TO_PYTHON = {"item", "tolist", "__float__"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class _Stops(TorchFunctionMode):
    """Passes each value that autograd takes for a constant through `hold`, in order."""

    def __init__(self, hold: Callable[[Any], Any], leaves: Iterable[Tensor]) -> None:
        super().__init__()
        self._hold = hold
        self._leaves = {id(leaf) for leaf in leaves if leaf.requires_grad}

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, _name(func)
        # A second derivative is checked as it is, too.
        if _in_custom_function() or kwargs.get("create_graph") or "requires_grad" in name:
            return func(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, self._unless_switched_off, (args, kwargs))
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        tracked = [x for x in given if x.requires_grad]
        if not tracked:
            return func(*args, **kwargs)
        if func is F.gumbel_softmax and kwargs["hard"]:  # its detach is out of a mode's sight
            soft = func(*args, **kwargs | {"hard": False})
            chosen = soft.argmax(kwargs["dim"], keepdim=True)
            hard = torch.zeros_like(soft).scatter_(kwargs["dim"], chosen, 1.0)
            return soft + self._hold(hard - soft.detach())
        if func is F.embedding and kwargs["padding_idx"] is not None:  # its row gets no gradient
            rows, is_padding = (
                func(*args, **kwargs),
                args[0] == kwargs["padding_idx"] % len(args[1]),
            )
            return torch.where(is_padding[..., None], self._hold(rows.detach()), rows)
        in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        unseen = name == "set data" or (in_place and not torch.is_grad_enabled())
        if unseen and args[0] is tracked[0]:  # to autograd, such a write adds a constant
            before = args[0].detach().clone()
            result = func(*args, **kwargs)
            if args[0].shape == before.shape:
                args[0].data = before + self._hold(args[0].detach() - before)
            return result
        result = func(*args, **kwargs)
        if name in _TO_PYTHON:
            return self._hold(result)
        target = args[0] if in_place and isinstance(args[0], Tensor) else None
        if target is not None and _is_constant(target) and not target.requires_grad:
            target.data.copy_(self._hold(target.detach()))
            return result

        def held(x: Any) -> Any:
            if not (isinstance(x, Tensor) and _is_constant(x)) or any(x is own for own in given):
                return x
            return self._hold(x)

        return tree_map(held, result)

    def _unless_switched_off(self, x: Tensor) -> Any:
        """A workload may turn a weight's `requires_grad` off for a while."""
        return self._hold(x) if id(x) in self._leaves and not x.requires_grad else x


class _StopsInOps(OpMode):
    """The same, op by op. This sees into `vmap` and TorchScript, but not into Python or numpy."""

    def __init__(self, hold: Callable[[Any], Any], leaves: Iterable[Tensor]) -> None:
        super().__init__()
        self._hold = hold
        self._moving: dict[int, Tensor] = {}  # by storage, which it keeps from being reused
        self._follow(leaves)

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        self._follow(x for x in tensors_in((args, kwargs)) if x.requires_grad)
        if is_view(op) or _in_custom_function() or torch._C._current_autograd_node() is not None:
            return op(*args, **kwargs)
        targets = list(written_by(op, args, kwargs))
        unseen = [(x, x.clone()) for x in targets if self._is_stopped(x)]

        def held(x: Tensor) -> Any:
            return self._hold(x) if self._is_stopped(x) and all(x is not t for t in targets) else x

        args, kwargs = tree_map_only(Tensor, held, (args, kwargs))
        result = op(*args, **kwargs)
        for target, before in unseen:  # to autograd, such a write adds a constant
            target.copy_(before + self._hold(target - before))
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in((args, kwargs))):
            self._follow(tensors_in(result))
        return self._hold(result) if type(result) is float else result

    def _follow(self, tensors: Iterable[Tensor]) -> None:
        self._moving |= {_storage(x): x for x in tensors if _storage(x)}

    def _is_stopped(self, x: Tensor) -> bool:
        tracked = x.requires_grad and torch.is_grad_enabled()
        return not tracked and _storage(x) in self._moving


def _storage(x: Tensor) -> int:
    """0 for one that is not followed. torch copies a conjugate view, which looks like a stop."""
    followed = x.is_floating_point() and x.layout is torch.strided
    return x.untyped_storage().data_ptr() if followed else 0


def _in_custom_function() -> bool:
    """Only a custom autograd.Function's forward runs without forward gradients.

    Its backward claims to be its derivative, and that claim is what is checked.
    """
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _name(func: Any) -> str:
    name = str(getattr(func, "__name__", ""))
    if name in ("__get__", "__set__"):  # of a property
        return f"{name.strip('_')} {getattr(func.__self__, '__name__', '')}"
    return name


def _is_constant(x: Tensor) -> bool:
    return x.grad_fn is None and (x.is_floating_point() or x.is_complex())


def _unoptimised() -> Any:
    """TorchScript's optimised graphs detach their inputs, and bring their own backward."""
    return torch.jit.optimized_execution(False)  # type: ignore[attr-defined]


def with_stops_held(function: Function, inputs: Callable[[], Tensors]) -> Iterator[Function]:
    """Yields forms of the function in which each stopped value keeps its value at `inputs`.

    There is none if it stops no gradient. A gradient is right if it agrees with any of them.
    """
    for stops in (_Stops, _StopsInOps):
        if held := _held(stops, function, inputs):
            yield held


def _held(
    stops: Callable[..., Any], function: Function, inputs: Callable[[], Tensors]
) -> Function | None:
    values: list[Any] = []

    def record(value: Any) -> Any:
        values.append(value.detach().clone() if isinstance(value, Tensor) else value)
        return value

    def held(given: Tensors) -> Tensors:
        recorded = iter(values)

        def replay(value: Any) -> Any:
            earlier = next(recorded, None)
            if not isinstance(value, Tensor):
                return earlier if type(earlier) is type(value) else value
            if not isinstance(earlier, Tensor) or earlier.shape != value.shape:
                return value  # these inputs took another branch
            return earlier.clone().requires_grad_(value.requires_grad)

        with stops(replay, given.values()), _unoptimised():
            return function(given)

    given = inputs()
    try:
        with stops(record, given.values()), _unoptimised():
            expected = function(given)
        if values:
            torch.testing.assert_close(held(inputs()), expected, equal_nan=True)
    except (AssertionError, RuntimeError):
        return None
    return held if values else None
