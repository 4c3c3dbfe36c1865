"""A case made ready to run: its workload, its verified inputs, the device and the flags."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import torch

from samebits.records import Check
from samebits_daemon.model.cases import Case, Traits
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.outputs import state_name
from samebits_daemon.runner.case.compile_autocast import as_configured
from samebits_daemon.runner.case.inputs import Convert, ConvertLarge, FrozenInputs
from samebits_daemon.runner.case.upstream import Upstream
from samebits_daemon.suites.workload import Call, Sample, Workload
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.autograd import as_gradients, gradients
from samebits_daemon.torch_core.default_device import default_device
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.outputs import Tensors, named_tensors
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import state_of, with_changes

Mode = AbstractContextManager[object]
NO_MODE: Mode = nullcontext()


@dataclass(frozen=True, kw_only=True)
class PreparedCase:
    case: Case
    workload: Workload
    function: Call  # the workload's, or the form of it that this check takes
    inputs: FrozenInputs
    upstream: Upstream | None
    device: torch.device
    features: tuple[str, ...]
    flags: Flags
    also_written: tuple[str, ...] = ()  # the tensors that the other form of its pair changes
    store: BlobStore | None = None  # the files that the node has been sent
    memory_limit: int = 0  # the runner's, in bytes; 0 if it is not known

    def converted(self, convert: Convert, large: ConvertLarge | None = None) -> Self:
        """The same, with its inputs and upstream gradients in another type, or perturbed."""
        upstream = self.upstream.converted(convert) if self.upstream else None
        return replace(self, inputs=self.inputs.converted(convert, large), upstream=upstream)

    def eager(self) -> Self:
        return replace(self, flags={**self.flags, "compile": False})

    def require_eager(self, check: Check) -> None:
        if self.flags.get("compile"):
            raise UnsupportedError(f"{check} runs in eager mode only")

    @property
    def written(self) -> tuple[str, ...]:
        """The tensors that the workload is known to write in place.

        This does not cover `same_as` or `reference`.
        """
        own = self.case.traits.written if self.case.traits and not self._is_other else ()
        return (*own, *self.also_written)

    @property
    def _is_other(self) -> bool:
        return self.function in (self.workload.same_as, self.workload.reference)

    @cached_property
    def _calls(self) -> tuple[Call, Call]:
        return as_configured(self.function, self.flags, self.device)

    def call(self, sample: Sample, mode: Mode = NO_MODE) -> Tensors:
        """Under a mode the call is eager, since a mode does not see inside compiled code."""
        traits = self.case.traits
        if traits is None or traits.random:
            seed_everything(device=self.device)
        self.workload.captured.bind(sample.state)
        function = self._calls[mode is not NO_MODE]
        with mode, NO_MODE if self.device.type == "cpu" else default_device(self.device):
            returned = function(sample)
        if self._is_other and traits and traits.returns_nothing:
            return {}  # as from `lambda w, g: w.sub_(g)`, which cannot help returning `w`
        outputs = dict(named_tensors(returned))
        if not outputs and isinstance(returned, tuple | list):
            return {"length of output": torch.tensor(len(returned), device="cpu")}
        return self._initialised(outputs)

    def _initialised(self, results: Tensors) -> Tensors:
        left_out = self.case.traits.uninitialised if self.case.traits else ()
        return {name: tensor for name, tensor in results.items() if name not in left_out}

    def results(
        self, sample: Sample, given: Tensors, mode: Mode = NO_MODE, written: Collection[str] = ()
    ) -> Tensors:
        """What a call returns and what it changes. `given` has the sample's tensors."""
        traits, call = self.case.traits, partial(self.call, sample, mode)
        if traits and not self.workload.is_users:  # its trial run has shown what it changes
            outputs = call()
            state = state_of(outputs, given) if written else {}
            return outputs | {state_name(n): state[n].detach() for n in written if n in state}
        held, updates = self.workload.captured.held, traits.updates if traits else {}
        uncopied = self.inputs.frozen_values(given)
        return self._initialised(with_changes(call, given, held, written, updates, uncopied))

    def at(self, leaves: Tensors, mode: Mode = NO_MODE) -> Tensors:
        """The outputs, with these in place of the inputs that require gradients."""
        return self.call(self.inputs.fresh(self.device, leaves)[0], mode)

    def leaves(self) -> Tensors:
        return self.inputs.fresh(self.device)[1]

    def weights_for(self, tensors: Tensors) -> Tensors:
        """Frozen values in the shape of each tensor."""
        if self.upstream is None or not tensors:
            raise UnsupportedError("no output depends on an input that requires a gradient")
        return self.upstream.like(tensors)

    def upstream_for(self, outputs: Tensors) -> Tensors:
        """The frozen gradient of each output that takes one."""
        return self.weights_for({name: out for name, out in outputs.items() if out.requires_grad})

    def evaluate(self, check: Check, mode: Mode = NO_MODE) -> Tensors:
        """One run on a fresh copy of the inputs: its results for FORWARD, else its gradients."""
        if self.inputs.mapped:  # the model lets go of the last run's weights, so a card reuses them
            self.workload.captured.bind({})
        if check is Check.FORWARD:
            return self._forward(mode)
        sample, leaves = self.inputs.fresh(self.device)
        outputs = self.call(sample, mode)
        upstream = self.upstream_for(outputs)
        with mode:
            return as_gradients(gradients(outputs, leaves, upstream))

    def _forward(self, mode: Mode) -> Tensors:
        traits = self.case.traits or Traits()
        if found := self.results(*self.inputs.named(self.device), mode, self.written):
            return found
        if not traits.uninitialised:
            raise TypeError("the workload returned no tensor, and changed none")
        if not self.case.defects(Check.FORWARD):
            raise UnsupportedError("its output is uninitialised memory")
        return {"number of outputs": torch.tensor(len(traits.uninitialised), device="cpu")}
