"""Where several writes land on one element, any of them may win. The last is chosen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits_daemon.runner.canonical.ties import equal
from samebits_daemon.runner.ops import Kwargs

# From the op's arguments and the positions in its result: where each write goes, and its value.
Writes = Callable[[Kwargs, Tensor], tuple[Tensor, Tensor]]


def _index_put(given: Kwargs, positions: Tensor) -> tuple[Tensor, Tensor]:
    targets = torch.ops.aten.index(positions, given["indices"])
    return targets, torch.broadcast_tensors(given["values"], targets)[0]


def _put(given: Kwargs, positions: Tensor) -> tuple[Tensor, Tensor]:
    return positions.take(given["index"]), given["source"]


def _index_copy(given: Kwargs, positions: Tensor) -> tuple[Tensor, Tensor]:
    return positions.index_select(given["dim"], given["index"]), given["source"]


def _scatter(given: Kwargs, positions: Tensor) -> tuple[Tensor, Tensor]:
    index, source = given["index"], torch.atleast_1d(given["src"])
    return positions.gather(given["dim"], index), source[tuple(map(slice, index.shape))]


def _last_wins(writes: Writes, given: Kwargs, result: Any, _eps: float) -> bool:
    if given.get("accumulate") or given.get("reduce") or "value" in given or result.numel() == 0:
        return False
    given = tree_map_only(Tensor, Tensor.cpu, given)
    positions = torch.arange(result.numel(), device="cpu").view(result.shape)
    targets, values = (part.flatten() for part in writes(given, positions))
    flat = result.cpu().flatten().clone()
    if not len(targets) or targets.bincount().max() < 2:
        return False
    last = torch.full_like(flat, -1, dtype=torch.int64)
    last.scatter_reduce_(0, targets, torch.arange(len(targets), device="cpu"), "amax")
    if equal(values[last[targets]], values).all():
        return False
    holds_a_write = torch.zeros_like(flat, dtype=torch.bool)
    holds_a_write[targets[equal(flat[targets], values)]] = True
    flat[holds_a_write] = values[last[holds_a_write]].to(flat.dtype)
    result.copy_(flat.view(result.shape))
    return True


RULES: dict[str, Callable[[Kwargs, Any, float], bool]] = {
    "index_put": partial(_last_wins, _index_put),
    "_index_put_impl": partial(_last_wins, _index_put),
    "put": partial(_last_wins, _put),
    "index_copy": partial(_last_wins, _index_copy),
    "scatter": partial(_last_wins, _scatter),
}
