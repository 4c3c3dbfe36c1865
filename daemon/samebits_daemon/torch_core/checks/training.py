"""Puts a model in training mode or in inference mode, so that both should give the same result."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from samebits_daemon.torch_core.checks.serving import as_served

# Each function's probability of dropping, by place and by name.
_DROPS = {
    "scaled_dot_product_attention": (4, "dropout_p"),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), (1, "p")),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), (1, "p")),
}


class _NoDropout(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        place, name = _DROPS.get(getattr(func, "__name__", ""), (0, ""))
        if name and len(args) > place:
            args = (*args[:place], 0.0, *args[place + 1 :])
        elif name:
            kwargs = (kwargs or {}) | {name: 0.0}
        return func(*args, **kwargs or {})


@contextmanager
def without_dropout(modules: Iterable[Module]) -> Iterator[None]:
    """Also sets to zero each rate whose name has `drop` in it, such as `layerdrop`."""
    with ExitStack() as undo:
        for module in modules:
            for name, value in list(vars(module).items()):
                if "drop" in name and type(value) is float:
                    undo.callback(setattr, module, name, value)
                    setattr(module, name, 0.0)
        with _NoDropout():
            yield


@contextmanager
def in_mode(modules: Iterable[Module], training: bool) -> Iterator[None]:
    """A layer with running statistics stays in eval mode: in training it uses others on purpose."""
    modules = list(modules)
    with ExitStack() as undo:
        for module in modules:
            undo.callback(setattr, module, "training", module.training)
            module.training = training and not getattr(module, "track_running_stats", False)
        undo.enter_context(without_dropout(modules) if training else as_served())
        with torch.enable_grad() if training else torch.inference_mode():
            yield
