"""How many terms a captured op may add up, one after another, in its result's own dtype.

In bfloat16, a bias's gradient is then off by several per cent on a healthy device. Other kernels
add in float32, or in pairs. The counts are upper bounds, taken from the arguments' shapes.
"""

import math
import re
from contextlib import suppress

from samebits_daemon.model.captures import CapturedOp, Dense

_ATTENTION_BLOCK = 32  # positions: at least so many are added up in float32 at a time
_MOST = 2**62


def longest_sum(entry: CapturedOp) -> int:
    """0 if the op has no such sum."""
    with suppress(LookupError, TypeError, ValueError):  # damaged arguments are refused later
        return min(_terms(entry), _MOST)
    return 0


def without_long_sum(entry: CapturedOp) -> str:
    """Of a norm or a convolution, only the weights' gradients are sums over the whole batch."""
    return "output[0]" if re.search("(norm|convolution)_backward", entry.op) else ""


def _terms(entry: CapturedOp) -> int:
    name = entry.op.split(".")[1].lstrip("_")
    shape = entry.tensors[0].shape  # for a backward op, that of the upstream gradient
    if re.match(r"embedding\w*_backward|index_(add|put|reduce)|scatter|put|nll_loss", name):
        dense = (each for each in entry.tensors if isinstance(each, Dense))
        return max(math.prod(x.shape) for x in dense if "int" in entry.storages[x.storage].dtype)
    if re.search("(layer|rms)_norm_backward", name):
        return math.prod(shape[:-1])
    if re.search("(norm|convolution)_backward", name):
        return shape[0] * math.prod(shape[2:])
    if re.search(r"attention\w*_backward", name):
        return max(max(each.shape, default=0) for each in entry.tensors) // _ATTENTION_BLOCK
    if pool := re.match(r"(avg|max)_pool(\d)d\w*_backward", name):
        return int(max(entry.args[2]) ** int(pool[2]))  # the windows that can overlap
    if re.search(r"(pool|pad|upsample|grid_sampler|unfold)\w*_backward|col2im", name):
        return math.prod(shape[1:])
    if re.match("cumsum|(linalg_vector_|foreach_)?norm(?!al)", name):
        return max(math.prod(each.shape) for each in entry.tensors)
    return 0
