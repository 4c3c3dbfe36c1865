"""Runs the few ops whose bits depend on whether a dispatch mode is active, with the recorder off.

For example, under a mode `svdvals` also computes the vectors, with another algorithm, and the
backward pass of `prod` uses a slower formula. Each such op is recorded as a whole.
`tests/recorder/test_same_bits.py` looks for more of them among all of torch's ops.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.recorder.mode_stack import set_active
from samebits_daemon.recorder.recorder import Recorder
from samebits_daemon.torch_core.ops import tensors_in

_FORWARD = (
    "linalg_svdvals",
    "linalg_eigvalsh",
    "linalg_eigvals",
    "embedding_bag",
    "embedding_bag.padding_idx",
)
_BACKWARD = ("prod", "prod.dim_int", "cumprod", "masked_fill.Tensor", "linalg_eig")
_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradXPU")
_libraries: list[torch.library.Library] = []  # a registration lasts as long as its library


def keep_their_bits(recorder: Recorder) -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for names, wrapper in ((_FORWARD, _forward), (_BACKWARD, _backward)):
        for name in names:
            for key in _KEYS:
                kernel = torch.library.get_kernel(f"aten::{name}", key).call_boxed
                call = partial(wrapper, recorder, f"aten.{name.partition('.')[0]}", kernel)
                library.impl(name, call, key, with_keyset=True)


def _forward(
    recorder: Recorder, name: str, kernel: Any, keys: Any, *args: Any, **kwargs: Any
) -> Any:
    call = partial(kernel, keys, *args, **kwargs)
    if not recorder.sees_real_work():
        return call()
    # The other results of `embedding_bag` are for its backward pass, and may be unwritten.
    return recorder.as_one_op(name, args, call, lambda result: next(tensors_in(result)))


def _backward(
    recorder: Recorder, name: str, kernel: Any, keys: Any, *args: Any, **kwargs: Any
) -> Any:
    result = kernel(keys, *args, **kwargs)
    node = next(tensors_in(result)).grad_fn
    if node is None or not recorder.sees_real_work():
        return result
    given, was_active = list(tensors_in(args)), [False]

    def before(_: Any) -> None:
        was_active[0] = set_active(recorder, False)

    def after(gradients: tuple[Tensor, ...], upstream: tuple[Tensor, ...]) -> None:
        if was_active[0]:
            recorder.as_one_op(f"{name}_backward", [upstream, given], tuple, lambda _: gradients)
            set_active(recorder, True)

    node.register_prehook(before)
    node.register_hook(after)
    return result
