"""A case made ready to run: its workload, its verified inputs and the device."""

import random
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.cases import Case
from samebits_daemon.runner.failures import UnsupportedError
from samebits_daemon.runner.inputs import Convert, FrozenInputs
from samebits_daemon.runner.outputs import Tensors, dense, named_tensors
from samebits_daemon.runner.upstream import Upstream
from samebits_daemon.suites.workload import Sample, Workload

Mode = AbstractContextManager[object]
NO_MODE: Mode = nullcontext()


def seed_everything(seed: int = 0) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@dataclass(frozen=True)
class Subject:
    case: Case
    workload: Workload
    inputs: FrozenInputs
    upstream: Upstream | None
    device: torch.device
    features: tuple[str, ...]

    def call(self, sample: Sample, mode: Mode = NO_MODE) -> Tensors:
        traits = self.case.traits
        if traits is None or traits.random:
            seed_everything()
        # So that tensors made inside the workload land on the device under test.
        with mode, NO_MODE if self.device.type == "cpu" else self.device:
            returned = self.workload.call(sample)
        outputs = dict(named_tensors(returned))
        if not outputs:
            raise TypeError("the workload returned no tensor")
        left_out = traits.uninitialised if traits else ()
        outputs = {name: tensor for name, tensor in outputs.items() if name not in left_out}
        if not outputs:
            raise UnsupportedError("its output is uninitialised memory")
        return outputs

    def upstream_for(self, outputs: Tensors, convert: Convert | None = None) -> Tensors:
        """The frozen gradient of each output that takes one."""
        wanting = {name: output for name, output in outputs.items() if output.requires_grad}
        if self.upstream is None or not wanting:
            raise UnsupportedError("no output depends on an input that requires a gradient")
        return self.upstream.like(wanting, convert)

    def evaluate(
        self, check: Check, convert: Convert | None = None, mode: Mode = NO_MODE
    ) -> Tensors:
        """One run on a fresh copy of the inputs: its outputs for FORWARD, else its gradients."""
        sample, leaves = self.inputs.fresh(self.device, convert)
        outputs = self.call(sample, mode)
        if check is Check.FORWARD:
            return outputs
        upstream = self.upstream_for(outputs, convert)
        with mode:
            found = gradients(outputs, leaves, upstream)
        return {f"gradient of {name}": gradient for name, gradient in found.items()}


def gradients(
    outputs: Tensors, leaves: Tensors, upstream: Tensors, *, retain: bool = False
) -> Tensors:
    """One backward pass. An input that the outputs do not depend on gets zeros."""
    found: tuple[Tensor | None, ...] = torch.autograd.grad(
        [dense(outputs[name]) for name in upstream],
        list(leaves.values()),
        list(upstream.values()),
        retain_graph=retain,
        allow_unused=True,
    )
    return {
        name: torch.zeros_like(leaf) if gradient is None else gradient
        for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
    }
