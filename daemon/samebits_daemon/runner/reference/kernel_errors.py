"""How much an honest kernel may lose to cancellation inside it, in each element of its result.

`gelu` computes `1 + erf(x)`, so its negative tail is accurate only beside `x`. An FFT mixes all its
elements, so each is accurate only beside the largest.
"""

import re
from functools import cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import Op, op_name

# These cancel only as their formulas do, and perturbing their arguments shows that.
_AS_ACCURATE_AS_THEIR_ARGUMENTS = re.compile(
    r"abs|add|addcdiv|addcmul|clamp(_max|_min)?|clone|copy|div|exp2?|lerp|masked_fill|maximum"
    r"|minimum|mul|neg|pow|reciprocal|r?sqrt|r?sub|silu|to_copy|where"
    r"|((leaky_)?relu|sigmoid)(_backward)?|(tanh|threshold)_backward"
    r"|(b?add)?b?mm|(add)?mv|dot|(cum)?sum|mean|var|std|linalg_vector_norm"
    r"|(safe_)?softmax|softmax_backward_data|native_(batch|group|layer)_norm(_legit)?"
    r"|cat|stack|embedding_(bag|dense_backward)|index_(add|put|put_impl)|scatter_add"
    r"|(adaptive_)?(avg|max)_pool.*|upsample_nearest.*|(mse|nll)_loss.*|fused_(adamw?|sgd)"
)
_STEPS = re.compile(r"add|sub|mul|addcdiv|addcmul|lerp|copy|fused_(adamw?|sgd)")
_ACTIVATION = re.compile(r"(log_sigmoid|hard\w+|\w+lu|softplus|mish)(_forward|_backward)?")
_LEAST_CONSTANT = 1 / 32  # a formula such as `exp(x) - 1` cancels against a constant too
_ROOT_OF_ERROR = 2.0**-8  # of 128 eps in float32
_JUMP = 128  # so that float16's limit allows one
_POSITIONS = 16  # whose rounding the limit allows for in any case


class Terms(NamedTuple):
    size: Tensor  # in a shape that fits the result
    in_float32: bool = True  # or else a 16-bit kernel may add them in its own type


def cancels_against(op: Op, given: list[Tensor], result: Tensor) -> Terms | None:
    """None if nothing cancels that a perturbation of its arguments would not show."""
    name, rank = _name(op), result.dim()
    if op.namespace != "aten":  # a custom kernel, which is taken to work row by row
        return Terms(_size(result).amax(-1, keepdim=True))
    if not may_cancel(op):
        return None
    sizes = [_size(each) for each in given if _fits(each, result)]
    if sizes and (torch.Tag.pointwise in op.tags or _ACTIVATION.fullmatch(name)):
        upstream = sizes.pop(0) if name.endswith("_backward") and sizes[1:] else 1.0
        return Terms(reduce(torch.maximum, sizes).clamp_min(_LEAST_CONSTANT) * upstream)
    if name in ("log_softmax", "logsumexp"):  # a sum that is near 1 is rounded before its logarithm
        return Terms(torch.ones(()), in_float32=False)
    if name == "log_softmax_backward_data" and sizes:  # it rounds a probability that is near 1
        return Terms(sizes[0])
    if name in ("cdist_forward", "euclidean_dist"):  # the root of x² + y² - 2xy, which cancels
        squares = sum(_size(each).square().sum(-1).amax() for each in given if each.numel())
        return Terms(
            (squares / (_size(result) + (_ROOT_OF_ERROR**2 * squares) ** 0.5)).nan_to_num(0)
        )
    if name.startswith("convolution") and rank > 2:  # Winograd and FFTs mix one plane
        return Terms(_size(result).amax(tuple(range(2, rank)), keepdim=True))
    if "attention" in name and rank > 2:
        return Terms(_size(result).amax(-1, keepdim=True))
    if grid_place(op) == 2 and result.shape == given[2].shape:
        # The gradient of a position jumps at each cell's border, by as much as its largest value.
        return Terms(_size(result).amax() * _JUMP, in_float32=False)
    if "upsample" in name:  # a position is rounded beside the largest
        positions = max(max(each.shape[2:], default=1) for each in (*given, result))
        return Terms(_size(result).amax() * max(1, positions / _POSITIONS))
    # A norm sums the gradients of its weight and bias in their own type, on a CPU.
    in_float32 = name.startswith("convolution") or (name.endswith("norm_backward") and rank > 1)
    return Terms(_size(result).amax(), in_float32)


@cache
def may_cancel(op: Op) -> bool:
    return op.namespace != "aten" or not _AS_ACCURATE_AS_THEIR_ARGUMENTS.fullmatch(_name(op))


def rounds_once(op: Op) -> bool:
    """Whether it is one of an optimiser's ops, which round each element once or a few times."""
    return bool(_STEPS.fullmatch(_name(op)))


def grid_place(op: Op) -> int | None:
    """Of an argument with positions from -1 to 1, which the kernel rounds after adding 1."""
    return 1 + _name(op).endswith("backward") if _name(op).startswith("grid_sampler") else None


@cache
def _name(op: Op) -> str:
    return op_name(op).lstrip("_").removeprefix("foreach_")


def _size(tensor: Tensor) -> Tensor:
    return tensor.abs().nan_to_num(0, 0)


def _fits(given: Tensor, result: Tensor) -> bool:
    if given.layout is not torch.strided or given.dtype.to_real() is not result.dtype.to_real():
        return False
    pairs = zip(reversed(given.shape), reversed(result.shape), strict=False)
    return given.dim() <= result.dim() and all(ours in (1, theirs) for ours, theirs in pairs)
