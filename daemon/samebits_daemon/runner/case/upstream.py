"""Frozen upstream gradients.

They are cut from one frozen vector for each dtype, so they fit outputs of any shape, even one that
depends on the data, and a node receives them once for all cases.
"""

import copy
from functools import cache

import numpy as np
import torch
from torch import Tensor

from samebits_daemon.runner.case.inputs import Convert, FrozenInputs, pack_inputs
from samebits_daemon.suites.workload import Sample
from samebits_daemon.tensors.blob_store import Bytes
from samebits_daemon.torch_core.outputs import Tensors

_LENGTH = 65_537  # a prime, so that its repeats line up with no row of an output
_STRIDE = 7_919  # between the starts of two outputs' cuts


@cache
def pack_upstream(dtype: torch.dtype) -> list[Bytes]:
    uniform = np.random.default_rng(_LENGTH).random(_LENGTH) * 2 - 1
    return pack_inputs(Sample((torch.from_numpy(uniform).to(dtype.to_real()),)))[0]


class Upstream:
    def __init__(self, blob: bytes) -> None:
        self._vector: Tensor = FrozenInputs(blob).fresh(torch.device("cpu"))[0].args[0]
        self._convert: Convert = lambda cut: cut

    def converted(self, convert: Convert) -> "Upstream":
        other = copy.copy(self)
        other._convert = convert
        return other

    def like(self, outputs: Tensors) -> Tensors:
        """A new tensor for each output, of its shape and dtype and on its device."""
        made = {}
        for number, (name, output) in enumerate(outputs.items()):
            cut = self._cut(number * _STRIDE % _LENGTH, output.numel() * (1 + output.is_complex()))
            cut = self._convert(cut).to(output.dtype.to_real(), copy=True)
            if output.is_complex():
                cut = torch.view_as_complex(cut.view(-1, 2))
            made[name] = cut.view(output.shape).to(output.device)
        return made

    def _cut(self, start: int, count: int) -> Tensor:
        end = start + count
        vector = self._vector if end <= _LENGTH else self._vector.repeat(end // _LENGTH + 1)
        return vector[start:end]
