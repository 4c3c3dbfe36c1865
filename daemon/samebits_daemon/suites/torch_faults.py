"""Long sums in which torch itself is inaccurate, on a CPU or on a GPU. They qualify no machine."""

from functools import partial

import torch
from torch import Tensor

from samebits_daemon.suites.builtin import FLOAT32, NARROW, define, indices
from samebits_daemon.suites.workload import Workload

_TERMS = 200_000


def workloads() -> list[Workload]:
    narrow = partial(define, dtypes=NARROW)

    def sums() -> tuple[Tensor, int, Tensor, Tensor]:
        return torch.zeros(16), 0, indices(16, _TERMS), torch.rand(_TERMS) / 64

    return [
        narrow("long_cumsum", torch.cumsum, lambda: (torch.rand(_TERMS) / 64, 0)),
        narrow("long_scatter_add", torch.scatter_add, sums),
        narrow("long_index_add", torch.index_add, sums),
        narrow("long_index_put", lambda x, _, at, source: x.index_put((at,), source, True), sums),
        define(
            "long_vector_norm", torch.linalg.vector_norm, lambda: (torch.randn(10**7),), FLOAT32
        ),
    ]
