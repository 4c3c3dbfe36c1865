"""The modes that watch a trial run, and note which ops and functions it calls."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.runner.trial_run.unseeded import users_line
from samebits_daemon.torch_core.canonical.collisions import colliding
from samebits_daemon.torch_core.ops import (
    ALLOCATING,
    Args,
    Kwargs,
    Op,
    OpMode,
    arguments,
    is_view,
    op_name,
    outputs_of,
    tensors_in,
    written_by,
)
from samebits_daemon.torch_core.outputs import Tensors, dtype_name

_LEFT_OUT = "padding_idx and max_norm are left out of its gradient"


def _draws_from_a_gradient(op: Op, named: Kwargs) -> bool:
    """Whether a parameter of the op's distribution, not just its shape, requires a gradient."""
    takes_values = not op._schema.is_mutable and not op_name(op).endswith("_like")
    return takes_values and any(each.requires_grad for each in tensors_in(named))


class OpWatcher(OpMode):
    """Notes what the ATen ops of a call show about the case."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self._dtype = coarsest(dtype) or "float32"
        self.written: set[int] = set()  # the addresses of storages that ops wrote to
        self.allocated_at = ""  # the user's line that first asked for uninitialised memory
        self.names: set[str] = set()
        self.precision = ""
        self.random = False
        self.grouped = False
        # Ops whose gradient is not their derivative: the tensor concerned, if known, and why.
        self.irregular: list[tuple[Tensor | None, str]] = []
        self.inputs: list[Tensor] = []
        self.reads_memory = False  # whether the result depends on an input's memory layout

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator)]
        generator = given[0] if given else torch.default_generator
        before = generator.get_state()
        self.reads_memory |= op_name(op).startswith("resize") and args[0].numel() > 0
        result = op(*args, **kwargs)
        drew = not torch.equal(before, generator.get_state())
        self.random |= drew
        name = op_name(op)
        self.names.add(name)
        self.written.update(
            () if is_view(op) else map(storage_address, written_by(op, args, kwargs))
        )
        if name in ALLOCATING:
            self.allocated_at = self.allocated_at or users_line()
        named = arguments(op, args, kwargs)
        self.grouped |= name == "convolution" and named["groups"] > 1
        if name == "embedding_renorm" or named.get("padding_idx", -1) not in (-1, None):
            self.irregular.append((args[0], _LEFT_OUT))
        elif "fake_quant" in name:
            self.irregular.append((None, "fake quantisation passes its gradient straight through"))
        elif colliding(name, named, result):
            self.irregular.append((None, "its writes collide, and then torch defines no gradient"))
        elif drew and _draws_from_a_gradient(op, named):
            self.irregular.append((None, f"{name} draws from a distribution that it depends on"))
        if name.startswith("as_strided"):
            self.reads_memory |= storage_address(args[0]) in map(storage_address, self.inputs)
        for tensor in (
            () if is_view(op) or name in ALLOCATING else outputs_of(op, args, kwargs, result)
        ):
            dtype = dtype_name(tensor.dtype)
            # The reference makes a cast to a narrower type too, so that cast causes no error.
            if name != "_to_copy" or coarsest(self._dtype, dtype) == self._dtype:
                self.precision = coarsest(self.precision, dtype)
        return result

    def irregular_inputs(self, leaves: Tensors) -> dict[str, str]:
        """The inputs whose gradient is not the derivative, each with the reason."""
        return {
            name: why
            for tensor, why in self.irregular
            for name, leaf in leaves.items()
            if tensor is None or tensor.grad_fn or storage_address(leaf) == storage_address(tensor)
        }


class CallWatcher(TorchFunctionMode):
    """Notes the functions that torch breaks up into ops before `OpWatcher` can see them."""

    def __init__(self) -> None:
        super().__init__()
        self.recurrent: set[str] = set()  # a card runs each as one cuDNN kernel
        self.backward = False

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            self.recurrent.add(func.__name__)
        self.backward |= func in (Tensor.backward, torch.autograd.backward)
        return func(*args, **(kwargs or {}))


def storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0
