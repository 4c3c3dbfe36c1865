"""Among equal values any index is right. The lowest is chosen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import Kwargs


def equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | ((a != a) & (b != b))


def _point_at(source: Tensor, dim: int, values: Tensor, indices: Tensor) -> bool:
    inside = bool(((indices >= 0) & (indices < source.shape[dim])).all())
    return inside and bool(equal(source.gather(dim, indices), values).all())


def _ordering(given: Kwargs, result: Any, _eps: float) -> bool:
    source, dim = given["self"], given["dim"]
    if given.get("stable") or source.dim() == 0 or not result[0].numel():
        return False
    values, indices = result
    descending = bool(given.get("descending") or given.get("largest"))
    ordered, order = source.sort(stable=True, dim=dim, descending=descending)
    count = values.shape[dim]
    reach = min(count + 1, source.shape[dim]) - 1
    tied = equal(ordered.narrow(dim, 0, reach), ordered.narrow(dim, 1, reach)).any()
    if not tied and given.get("sorted", True):
        return False
    distinct = (indices.sort(dim).values.diff(dim=dim) != 0).all()
    if distinct and _point_at(source, dim, values, indices):
        if not given.get("sorted", True):
            values.copy_(values.sort(dim, descending).values)
        indices.copy_(order.narrow(dim, 0, count))
    return True


def _selection(given: Kwargs, result: Any, _eps: float) -> bool:
    source = given["self"]
    if isinstance(result, Tensor) or source.dim() == 0 or not source.numel():
        return False
    dim = given["dim"]
    values, indices = (part if given["keepdim"] else part.unsqueeze(dim) for part in result)
    matches = equal(source, values)
    if _point_at(source, dim, values, indices):
        indices.copy_(matches.to(torch.uint8).argmax(dim, keepdim=True))
    return bool((matches.sum(dim) > 1).any())


TIES: dict[str, Callable[[Kwargs, Any, float], bool]] = {
    "sort": _ordering,
    "topk": _ordering,
    "median": _selection,
    "nanmedian": _selection,
    "kthvalue": _selection,
    "mode": _selection,
}
