"""Where several writes land on one element, any of them may win. The last is chosen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits_daemon.torch_core.canonical.ties import equal
from samebits_daemon.torch_core.ops import Kwargs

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


def _max_unpool(given: Kwargs, positions: Tensor) -> tuple[Tensor, Tensor]:
    planes = -len(given["output_size"])
    return positions.flatten(planes).gather(-1, given["indices"].flatten(planes)), given["self"]


_WRITES: dict[str, Writes] = {
    "index_put": _index_put,
    "_index_put_impl": _index_put,
    "put": _put,
    "index_copy": _index_copy,
    "scatter": _scatter,
    "max_unpool2d": _max_unpool,
    "max_unpool3d": _max_unpool,
}


def colliding(name: str, given: Kwargs, result: Any) -> tuple[Tensor, Tensor] | None:
    """The op's writes, flat and on the host, if some of them overwrite each other."""
    if name not in _WRITES or given.get("accumulate") or given.get("reduce") or "value" in given:
        return None
    if not result.numel():
        return None
    positions = torch.arange(result.numel(), device="cpu").view(result.shape)
    written = _WRITES[name](tree_map_only(Tensor, Tensor.cpu, given), positions)
    targets, values = (part.flatten() for part in written)
    return (targets, values) if len(targets) and targets.bincount().max() > 1 else None


def _last_wins(name: str, given: Kwargs, result: Any, _eps: float) -> bool:
    if (writes := colliding(name, given, result)) is None:
        return False
    targets, values = writes
    flat = result.cpu().flatten().clone()
    last = torch.full_like(flat, -1, dtype=torch.int64)
    last.scatter_reduce_(0, targets, torch.arange(len(targets), device="cpu"), "amax")
    if equal(values[last[targets]], values).all():
        return False
    holds_a_write = torch.zeros_like(flat, dtype=torch.bool)
    holds_a_write[targets[equal(flat[targets], values)]] = True
    flat[holds_a_write] = values[last[holds_a_write]].to(flat.dtype)
    result.copy_(flat.view(result.shape))
    return True


COLLISIONS: dict[str, Callable[[Kwargs, Any, float], bool]] = {
    name: partial(_last_wins, name) for name in _WRITES
}
