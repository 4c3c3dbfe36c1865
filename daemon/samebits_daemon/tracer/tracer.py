"""The dispatch mode. It only watches: it changes no tensor, and never waits for a device."""

import ctypes
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.model.recordings import COLLECTIVE
from samebits_daemon.model.traces import FROM_PYTHON, NO_WRITER, PRECISIONS, UNINITIALISED, Site
from samebits_daemon.torch_core.ops import (
    Args,
    Kwargs,
    Op,
    OpMode,
    outputs_of,
    tensors_in,
    written_by,
)
from samebits_daemon.tracer.collectives import Collectives
from samebits_daemon.tracer.rows import NO_DIGEST, Input, Output, Rows
from samebits_daemon.tracer.schemas import Schema, schema_of
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tensors import as_stored, dense_parts, fills_its_memory, in_memory_order

_OPAQUE = -(2**31)  # a writer: see `Schema.opaque`
_SCALARS = (bool, int, float, complex, str)
_PRECISIONS = {getattr(torch, name): at for at, name in enumerate(PRECISIONS) if name}
_PRECISIONS |= {torch.complex128: _PRECISIONS[torch.float64]}
_PRECISIONS |= {torch.complex64: _PRECISIONS[torch.float32]}
_MOST_FROM_PYTHON = 2**28  # bytes. A larger array may be a mapped file, and is digested when read.


@dataclass(slots=True)
class Begun:
    """An op whose inputs have been digested."""

    name: str
    site: Site
    inputs: list[Input]
    arguments: int
    generator: int = 0


@contextmanager
def unobserved() -> Iterator[None]:
    """For work on the trace outside the mode. No mode, autograd or autocast sees these ops."""
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


class Tracer(OpMode):
    supports_higher_order_operators = True

    def __init__(self, sites: Sites) -> None:
        super().__init__()
        self.sites = sites
        self.restart()

    def restart(self) -> None:
        """Begin a new trace."""
        self.rows = Rows()
        self.lock = threading.RLock()  # each card has a thread for its backward pass
        self._collectives = Collectives()
        self._received: deque[int] = deque(maxlen=64)  # the outputs of the last collectives
        self._position = -1
        self._epoch = object()  # what an earlier trace wrote on a storage does not count

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        schema = schema_of(op)
        self._position += 1
        if schema.passes or schema.allocates or _is_huge_array(schema, args):
            self.guarded(self.sites.passing)
            result = op(*args, **kwargs)
            if schema.allocates:
                self.guarded(self.allocated, result)
            return result
        if schema.is_collective:
            received = self.guarded(self._begin_collective, schema, op, args, kwargs)
            result = op(*args, **kwargs)
            if received:
                self.guarded(self._end_collective, *received, result)
            return result
        if schema.name == "aten.copy_" and self.guarded(self._completes_a_collective, *args[:2]):
            return op(*args, **kwargs)
        begun = self.guarded(self.begin_op, schema, op, args, kwargs)
        result = op(*args, **kwargs)
        if begun:
            self.guarded(self.end_op, begun, schema, op, args, kwargs, result)
        return result

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """All work on the trace goes through here, and the ops themselves never do."""
        with self.lock, torch._C.DisableTorchFunction():
            return work(*args)

    def begin_op(self, schema: Schema, op: Op, args: Args, kwargs: Kwargs) -> Begun:
        given = args[schema.first_read : schema.first_unread]
        if kwargs:
            given += tuple(value for name, value in kwargs.items() if name not in schema.outs)
        read = list(tensors_in(given))
        if schema.may_fill:
            written = dense_parts(written_by(op, args, kwargs))
            empty = {id(each) for each in written if self.writer(each) <= UNINITIALISED}
            read = [each for each in read if id(each) not in empty]
        begun = self.begin(schema.name, read[schema.gathers :], given)
        if schema.gathers:  # it has no need to digest more than what it copies
            begun.inputs[:0] = [self.input(each, NO_DIGEST) for each in self.parts(read[:1])]
        if schema.may_draw:
            begun.generator = generator_checksum(args, kwargs)
        return begun

    def end_op(
        self, begun: Begun, schema: Schema, op: Op, args: Args, kwargs: Kwargs, result: Any
    ) -> None:
        if begun.generator and begun.generator == generator_checksum(args, kwargs):
            begun.generator = 0
        written = written_tensors(schema, op, args, kwargs, result)
        if isinstance(result, _SCALARS):  # as from `item`, whose input then stands for its result
            item = schema.name in ("aten._local_scalar_dense", "aten.item")
            value = args[0] if item else torch.tensor(checksum([result]), device="cpu")
            outputs = [Output(self.digest(each), NO_WRITER, 1, 0) for each in self.parts([value])]
            self.end(begun, outputs + self.outputs(written, len(outputs)))
            return
        opaque = [result[place] for place in schema.opaque]
        outputs = self.outputs([t for t in written if all(t is not each for each in opaque)])
        for tensor in dense_parts(tensors_in(opaque)):
            self._set_writer(tensor, _OPAQUE)
        if schema.gathers and outputs and begun.inputs:
            begun.inputs[0] = begun.inputs[0]._replace(ticket=outputs[0].ticket)
        self.end(begun, outputs)

    def begin(self, name: str, read: Iterable[Tensor], arguments: Sequence[Any] = ()) -> Begun:
        """With `outputs` and `end`, this also records work that is not one of torch's ops."""
        parts = [each for each in self.parts(read) if self.writer(each) != _OPAQUE]
        inputs = [self.input(each) for each in parts]
        shapes = [tuple(each.shape) for each in parts]
        return Begun(name, self.sites.here(), inputs, checksum([*arguments, shapes]))

    def outputs(
        self, tensors: Iterable[Tensor], before: int = 0, ready: bool = True
    ) -> list[Output]:
        """Call `end` next. `before` counts the op's other outputs."""
        outputs = []
        for number, tensor in enumerate(self.parts(tensors), self.rows.output_count + before):
            previous = NO_WRITER if fills_its_memory(tensor) else self.writer(tensor)
            self._set_writer(tensor, number)
            ticket = self.digest(tensor, sketch=True) if ready else NO_DIGEST
            elements = tensor.numel() & 0xFFFFFFFF
            precision = _PRECISIONS.get(tensor.dtype, 0)
            outputs.append(Output(ticket, _known(previous), elements, precision))
        return outputs

    def end(self, begun: Begun, outputs: list[Output]) -> None:
        where = (begun.name, begun.site, max(self._position, 0))
        self.rows.add_op(*where, begun.inputs, outputs, begun.arguments, begun.generator)

    def allocated(self, tensor: Tensor) -> None:
        for each in dense_parts([tensor]):
            self._set_writer(each, UNINITIALISED - self.rows.index_of(self.sites.here()))

    def parts(self, tensors: Iterable[Tensor]) -> Iterable[Tensor]:
        return dense_parts(tensors)

    def digest(self, tensor: Tensor, sketch: bool = False) -> int:
        return self.rows.digests.add(as_stored(tensor), sketch)

    def arranged(self, tensor: Tensor) -> tuple[Tensor, int]:
        """An input as it is digested. A copy of each transposed weight would take too long."""
        return in_memory_order(tensor)

    def input(self, tensor: Tensor, ticket: int | None = None) -> Input:
        layout = 0
        if ticket is None:
            view, layout = self.arranged(tensor)
            ticket = self.digest(view)
        writer = _known(self.writer(tensor))
        return Input(ticket, writer, layout, min(tensor.numel(), 0xFFFF))

    def _begin_collective(
        self, schema: Schema, op: Op, args: Args, kwargs: Kwargs
    ) -> tuple[Begun, str, list[Tensor] | None]:
        name, sent, received = self._collectives.describe(op, args, kwargs)
        return self.begin(schema.name, sent), name, received

    def _end_collective(
        self, begun: Begun, name: str, received: list[Tensor] | None, result: Any
    ) -> None:
        """Its results may still be on their way. They are digested when another op reads them."""
        self.rows.add_event(COLLECTIVE, name)
        outputs = self.outputs(tensors_in(result) if received is None else received, ready=False)
        self._received += range(self.rows.output_count, self.rows.output_count + len(outputs))
        self.end(begun, outputs)

    def _completes_a_collective(self, target: Tensor, source: Any) -> bool:
        """gloo may receive into memory of its own, and copy the result when the job waits."""
        tensors = list(dense_parts(tensors_in([target, source])))
        writers = [self.writer(each) for each in tensors]
        return writers[1:] == [NO_WRITER] and writers[0] in self._received

    # The writer is kept on the storage's Python object, which lives exactly as long as the memory.
    def writer(self, tensor: Tensor) -> int:
        epoch, writer = getattr(tensor.untyped_storage(), "_samebits_writer", (None, NO_WRITER))
        return writer if epoch is self._epoch else NO_WRITER

    def _set_writer(self, tensor: Tensor, writer: int) -> None:
        tensor.untyped_storage().__dict__["_samebits_writer"] = (self._epoch, writer)


def written_tensors(
    schema: Schema, op: Op, args: Args, kwargs: Kwargs, result: Any
) -> list[Tensor]:
    written = outputs_of(op, args, kwargs, result) if schema.mutates else [*tensors_in(result)]
    if schema.updates_statistics and args[5]:  # in training
        written += tensors_in(args[3:5])
    return written


def _known(writer: int) -> int:
    return NO_WRITER if writer == _OPAQUE else writer


def _is_huge_array(schema: Schema, args: Args) -> bool:
    return schema.name == FROM_PYTHON and bool(args[0].nbytes > _MOST_FROM_PYTHON)


def checksum(values: Sequence[Any]) -> int:
    """Devices, layouts and the like are left out: they say how to compute, and not what."""
    return zlib.crc32(ascii(_scalars(values)).encode())


def _scalars(values: Sequence[Any]) -> list[Any]:
    return [
        value if isinstance(value, _SCALARS) else _scalars(value)
        for value in values
        if isinstance(value, (*_SCALARS, tuple, list))
    ]


def generator_checksum(args: Args, kwargs: Kwargs) -> int:
    """Of every state that an op could draw from. It is odd for a generator that is passed in."""
    given = (*args, *kwargs.values())
    states = [each.get_state() for each in given if isinstance(each, torch.Generator)]
    passed_in = bool(states)
    if not passed_in:
        device = kwargs.get("device") or next((each.device for each in tensors_in(given)), None)
        on_host = device is None or device.type in ("cpu", "meta")
        module = None if on_host else torch.get_device_module(device)
        has_own = hasattr(module, "get_rng_state")
        states = [module.get_rng_state(device) if module and has_own else torch.get_rng_state()]
    crc = zlib.crc32(b"".join(ctypes.string_at(each.data_ptr(), each.nbytes) for each in states))
    return (crc | 2) & ~1 | passed_in
