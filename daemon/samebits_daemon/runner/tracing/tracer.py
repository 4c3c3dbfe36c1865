"""The dispatch mode that makes a trace."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.model.traces import Site, Step, Trace, Value, Written
from samebits_daemon.runner.tracing.digests import Digests, of_scalars
from samebits_daemon.runner.tracing.sites import Sites
from samebits_daemon.suites.workload import Call, Sample
from samebits_daemon.torch_core.ops import (
    ALLOCATING,
    Args,
    Kwargs,
    Op,
    OpMode,
    is_view,
    op_name,
    outputs_of,
    tensors_in,
)

# Called before an op runs. It returns a function, which takes the outputs and returns their errors.
Audit = Callable[[Op, Args, Kwargs], Callable[[Sequence[Tensor]], Sequence[float]]]
_NOBODY = (-1, 0)
_OPAQUE = (-2, 0)
# Outputs that a forward op only hands to its backward op, and may leave unwritten. A trace ignores
# their bits. They are attention's generator state, unset without dropout, and library workspaces.
_OPAQUE_BY_NAME = {"philox_seed", "philox_offset", "rng_state", "unused", "debug_attn_mask"}
_WITH_WORKSPACE = {"_cudnn_rnn", "miopen_rnn", "mkldnn_rnn_layer"}
_WITH_WORKSPACE |= {"cudnn_batch_norm", "_batch_norm_with_update"}
_WORKSPACE_PLACE = 3  # among the returns of each


@dataclass(frozen=True)
class _Schema:
    name: str
    view: bool
    allocates: bool
    may_draw: bool
    written: bool  # whether it changes some arguments
    outs: frozenset[str]  # those of them that it never reads
    opaque: tuple[int, ...]  # places among its returns


@cache
def _schema(op: Op) -> _Schema:
    arguments, returns = op._schema.arguments, op._schema.returns
    return _Schema(
        name=f"{op.namespace}.{op.overloadpacket.__name__}",
        view=is_view(op),
        allocates=op_name(op) in ALLOCATING,
        may_draw=torch.Tag.nondeterministic_seeded in op.tags,
        written=op._schema.is_mutable,
        outs=frozenset(each.name for each in arguments if each.is_out),
        opaque=(_WORKSPACE_PLACE,)
        if op_name(op) in _WITH_WORKSPACE
        else tuple(at for at, each in enumerate(returns) if each.name in _OPAQUE_BY_NAME),
    )


class Tracer(OpMode):
    """Records the ops of the calls that it `follows`, and of every backward pass."""

    def __init__(self, device: torch.device, audit: Audit | None = None) -> None:
        super().__init__()
        self._device, self._audit = device, audit
        self._digests, self._sites = Digests(), Sites(Tracer._call.__code__)
        self._inside = False
        self.forget()

    def forget(self) -> None:
        self._steps: list[Step] = []
        self._allocations: dict[Site, None] = {}
        self._position = -1
        self._writers: dict[int, tuple[int, int]] = {}  # the last step and slot, by memory

    def follows(self, call: Call) -> Call:
        return partial(self._call, call)

    def _call(self, call: Call, sample: Sample) -> Any:
        self._inside = True
        try:
            return call(sample)
        finally:
            self._inside = False

    def take(self, results: Iterable[Tensor]) -> Trace:
        """The run so far. Call it outside the mode."""
        trace = Trace(tuple(self._steps), self._values(results), tuple(self._allocations))
        self.forget()
        return trace

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        schema = _schema(op)
        followed = self._inside or torch._C._current_autograd_node() is not None
        self._position += followed
        if followed and not schema.view and not schema.allocates:
            return self._step(schema, op, args, kwargs)
        if followed:
            self._sites.passing()
        result = op(*args, **kwargs)
        # The memory of a tensor that is gone may be given to one that no step wrote.
        writer = _NOBODY
        if schema.view and op_name(op) != "lift_fresh":
            writer = self._writers.get(_memory(next(tensors_in(args))), _NOBODY)
        for tensor in tensors_in(result):
            self._writers[_memory(tensor)] = writer
            if followed and schema.allocates and tensor.layout is torch.strided:
                # Otherwise an op that fills a part of it would seem to cause differences in the
                # rest.
                tensor.zero_()
                self._allocations[self._sites.here()] = None
        return result

    def _step(self, schema: _Schema, op: Op, args: Args, kwargs: Kwargs) -> Any:
        site = self._sites.here()
        read = (*args, *(value for name, value in kwargs.items() if name not in schema.outs))
        given = list(tensors_in(read))
        inputs = self._values(given)
        state = self._generator(read) if schema.may_draw else 0
        errors_of = self._audit(op, args, kwargs) if self._audit else None

        result = op(*args, **kwargs)

        drew = schema.may_draw and state != self._generator(read)
        made = outputs_of(op, args, kwargs, result)
        errors = errors_of(made) if errors_of and not drew else [0.0] * len(made)
        opaque = {id(result[place]) for place in schema.opaque}
        outputs = []
        for slot, (tensor, error) in enumerate(zip(made, errors, strict=True)):
            memory = _memory(tensor)
            if id(tensor) in opaque:
                outputs.append(Written(0, ()))
                self._writers[memory] = _OPAQUE
                continue
            earlier = self._writers.get(memory, _NOBODY) if schema.written else _NOBODY
            shape = () if tensor.is_nested else tuple(tensor.shape)
            outputs.append(Written(self._digests.of(tensor), shape, *earlier, error))
            self._writers[memory] = (len(self._steps), slot)
        if isinstance(result, bool | int | float | complex):  # as from `item`
            outputs.append(Written(of_scalars([result]), ()))
        self._steps.append(
            Step(
                schema.name,
                self._position,
                site,
                inputs,
                tuple(outputs),
                of_scalars(read),
                state if drew else 0,
            )
        )
        return result

    def _values(self, tensors: Iterable[Tensor]) -> tuple[Value, ...]:
        written = ((each, self._writers.get(_memory(each), _NOBODY)) for each in tensors)
        return tuple(Value(self._digests.of(t), *by) for t, by in written if by is not _OPAQUE)

    def _generator(self, read: Args) -> int:
        """The digest of every state that an op could draw from."""
        states = [each.get_state() for each in read if isinstance(each, torch.Generator)]
        if not states:
            states.append(torch.get_rng_state())
            module = torch.get_device_module(self._device)
            if self._device.type != "cpu" and hasattr(module, "get_rng_state"):
                states.append(module.get_rng_state(self._device))
        return of_scalars([self._digests.of(state) for state in states])


def _memory(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else id(tensor)
