"""Decompositions fix subspaces, not vectors. Each subspace is given one basis."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import Kwargs

_SAME_VALUE = 32  # values within this many eps of the largest count as one repeated value


def _on_host(vectors: Tensor) -> Tensor:
    return vectors.cpu().to(torch.complex128 if vectors.is_complex() else torch.float64)


def _rotation(vectors: Tensor) -> Tensor:
    """The unitary Q for which `vectors @ Q` depends only on the columns' span."""
    host = _on_host(vectors)
    seeded = torch.Generator().manual_seed(0)
    probe = torch.randint(1 << 24, host.shape, generator=seeded, device="cpu") - (1 << 23)
    left, _, right = torch.linalg.svd(host.mH @ probe.to(host.dtype))
    rotation: Tensor = left @ right
    return rotation


def _rotate(vectors: Tensor, *companions: Tensor) -> None:
    if vectors.numel():
        rotation = _rotation(vectors)
        for each in (vectors, *companions):
            each.copy_((_on_host(each) @ rotation).to(each.dtype))


def _clusters(values: Tensor, eps: float) -> Iterator[slice]:
    values = values.cpu()
    apart = values.diff().abs() > _SAME_VALUE * eps * values.abs().max()
    edges = [0, *(apart.nonzero().flatten() + 1).tolist(), len(values)]
    return (slice(start, end) for start, end in pairwise(edges))


def _matrices(vectors: Tensor) -> Iterator[tuple[int, ...]]:
    if vectors.dim() >= 2 and vectors.numel():
        for index in product(*map(range, vectors.shape[:-2])):
            if vectors[index].isfinite().all():
                yield index


def _svd(_given: Kwargs, result: Any, eps: float) -> bool:
    u, s, vh = result
    for at in _matrices(u if s.numel() else s):
        left, values, right = u[at], s[at], vh[at].mH.clone()
        rank = int((values > _SAME_VALUE * eps * values.max()).sum())
        for cluster in _clusters(values[:rank], eps) if rank else ():
            _rotate(left[:, cluster], right[:, cluster])
        # Nothing ties the two null spaces together.
        _rotate(left[:, rank:])
        _rotate(right[:, rank:])
        vh[at] = right.mH
    return bool(u.numel())


def _eigh(_given: Kwargs, result: Any, eps: float) -> bool:
    values, vectors = result
    for at in _matrices(vectors):
        for cluster in _clusters(values[at], eps):
            _rotate(vectors[at][:, cluster])
    return bool(vectors.numel())


def _eig(given: Kwargs, result: Any, eps: float) -> bool:
    values, vectors = (result, None) if isinstance(result, Tensor) else result
    # Along a slanted line, since conjugate pairs tie on the real axis.
    order = (values.real + 0.37 * values.imag).argsort(-1)
    values.copy_(values.gather(-1, order))
    if vectors is not None and vectors.numel():
        vectors.copy_(vectors.gather(-1, order.unsqueeze(-2).expand_as(vectors)))
        _eigh(given, (values, vectors), eps)
    return bool(values.numel())


def _qr(_given: Kwargs, result: Any, _eps: float) -> bool:
    q, r = result
    signs = r.diagonal(dim1=-2, dim2=-1).sgn()
    signs = torch.where(signs == 0, 1, signs)
    count = signs.shape[-1]
    r[..., :count, :] *= signs.conj().unsqueeze(-1)
    for at in _matrices(q):
        q[at][:, :count] *= signs[at]
        _rotate(q[at][:, count:])
    return bool(r.numel())


BASES: dict[str, Callable[[Kwargs, Any, float], bool]] = {
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
    "linalg_eig": _eig,
    "_linalg_eigvals": _eig,
    "linalg_eigvals": _eig,
    "linalg_qr": _qr,
}
