"""Runs every grouped convolution in a workload as one convolution for each group."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.ops import Args, Kwargs

_PLAIN = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = (*_PLAIN[:5], "output_padding", "groups", "dilation")
_PARAMETERS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), _PLAIN),
    **dict.fromkeys(
        (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d), _TRANSPOSED
    ),
}


class Split(TorchFunctionMode):
    """Above autograd, so that the backward pass is split as well."""

    def __init__(self) -> None:
        self._count = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        given = dict(zip(_PARAMETERS.get(func, ()), args, strict=False)) | (kwargs or {})
        if func not in _PARAMETERS or (groups := given.pop("groups", 1)) == 1:
            return func(*args, **kwargs or {})
        self._count += 1
        image, weight, bias = given.pop("input"), given.pop("weight"), given.pop("bias", None)
        channels = 1 - weight.dim()  # from the end, since the batch dimension may be absent
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(image.chunk(groups, channels), weight.chunk(groups), biases, strict=True)
        return torch.cat([func(*part, **given) for part in parts], channels)

    def require_some(self) -> None:
        if not self._count:
            raise UnsupportedError("its grouped convolution is not called through torch.nn")
