"""Describes the arguments of one call as plain data, and reads the memory behind its tensors."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import Args, Kwargs, Op, tensors_in
from samebits_daemon.torch_core.views import View, zeroed_outside
from samebits_daemon.tracer.replayable import takes_text
from samebits_daemon.tracer.schemas import schema_of
from samebits_daemon.tracer.tensors import dense_parts

# Kernels choose their path by alignment, so a view keeps its offset modulo this many elements.
_ALIGNMENT = 64
_VECTOR = 16  # bytes. Calls whose tensors are aligned to this in the same way are the same op.
_NOT_REPLAYED = ("pin_memory", "non_blocking")


class NotDataError(Exception):
    """An argument that a capture cannot hold. The message follows the name of its op."""


@dataclass
class Span:
    """A part of one storage, in elements, with the tensors that overlap in it."""

    tensor: Tensor
    start: int
    end: int
    views: list[View] = field(default_factory=list)  # of the tensors whose values the op reads

    @property
    def size(self) -> int:
        return (self.end - self.start) * self.tensor.element_size()

    def values(self) -> Tensor:
        """On the host, with zeros wherever the op reads nothing."""
        flat = self.tensor.as_strided((self.end - self.start,), (1,), self.start).cpu()
        if len(self.views) == 1 and _fills(self.views[0], len(flat)):
            return flat
        return zeroed_outside(flat, [v._replace(offset=v.offset - self.start) for v in self.views])


def _fills(view: View, elements: int) -> bool:
    step = 1
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size != 1 and stride != step:
            return False
        step *= size
    return step == elements


class Arguments:
    """Raises NotDataError. The fields are those of `model.captures.CapturedOp`."""

    def __init__(self, op: Op, args: Args, kwargs: Kwargs) -> None:
        self._op, schema = op, schema_of(op)
        self.tensors: list[dict[str, Any]] = []
        self.spans: list[Span] = []
        self._numbers: dict[int, int] = {}
        self._dense: dict[int, Tensor] = {}  # by number
        self._read: set[int] = set()
        self._held: list[Tensor] = []  # so that no id is used twice
        kwargs = {name: value for name, value in kwargs.items() if name not in _NOT_REPLAYED}
        self.args = [self._encode(v, at >= schema.first_read) for at, v in enumerate(args)]
        self.kwargs = {k: self._encode(v, k not in schema.outs) for k, v in kwargs.items()}
        self.on_host = _on_host({**dict(enumerate(args)), **kwargs})
        self._place()

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def signature(self) -> str:
        """Equal for calls that differ only in the values of tensors and of real numbers."""
        tensors = [dict(each) for each in self.tensors]
        for number, tensor in self._dense.items():
            offset = tensors[number]["offset"] * tensor.element_size() % _VECTOR
            tensors[number] |= {"offset": offset, "dtype": tensor.dtype, "cpu": tensor.is_cpu}
        return repr([_without_floats([self.args, self.kwargs]), tensors])

    def _encode(self, value: Any, is_read: bool) -> Any:
        if isinstance(value, Tensor):
            return {"tensor": self._add(value, is_read)}
        if isinstance(value, str) and not takes_text(self._op, value):
            raise NotDataError("takes text that is not a plain word")
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, complex):
            return {"complex": [value.real.hex(), value.imag.hex()]}
        if isinstance(value, tuple | list):
            return [self._encode(each, is_read) for each in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device) and value.type != "meta":
            return {"device": None}
        if isinstance(value, torch.Generator):
            return None  # a replay draws from the device's own generator, which samebits seeds
        raise NotDataError(f"takes a {type(value).__name__}")

    def _add(self, tensor: Tensor, is_read: bool) -> int:
        if id(tensor) not in self._numbers:
            if kind := _unusual(tensor):
                raise NotDataError(f"takes a {kind} tensor")
            entry: dict[str, Any] = {"shape": list(tensor.shape)}
            if tensor.layout is torch.strided:
                entry |= {"type": "dense", "conjugate": tensor.is_conj()}
                plain = tensor.conj() if tensor.is_conj() else tensor
                self._dense[len(self.tensors)] = plain.resolve_neg()
            else:
                entry |= {
                    "type": "sparse",
                    "layout": str(tensor.layout).removeprefix("torch."),
                    "parts": [self._add(each, True) for each in dense_parts([tensor])],
                    "coalesced": tensor.is_sparse and tensor.is_coalesced(),
                }
            self._held.append(tensor)
            self._numbers[id(tensor)] = len(self.tensors)
            self.tensors.append(entry)
        if is_read:
            self._read.add(self._numbers[id(tensor)])
        return self._numbers[id(tensor)]

    def _place(self) -> None:
        """Tensors share a span if their memory overlaps. Others may lie far apart in a storage."""
        views = {number: _view(tensor) for number, tensor in self._dense.items()}
        spans: dict[int, Span] = {}
        last: dict[object, Span] = {}  # by storage
        for number in sorted(views, key=lambda each: views[each].offset):
            tensor, view = self._dense[number], views[number]
            key = (tensor.untyped_storage().data_ptr(), tensor.device, tensor.dtype)
            if not tensor.numel():
                span = Span(tensor, 0, 0)
            elif key in last and view.offset < last[key].end:
                span = last[key]
                span.end = max(span.end, view.end)
            else:
                span = last[key] = Span(tensor, view.offset - view.offset % _ALIGNMENT, view.end)
            span.views += [view] * (number in self._read and tensor.numel() > 0)
            spans[number] = span
        self.spans = list({id(spans[number]): spans[number] for number in views}.values())
        places = {id(span): at for at, span in enumerate(self.spans)}
        for number, view in views.items():
            self.tensors[number] |= {
                "storage": places[id(spans[number])],
                "strides": list(view.strides),
                "offset": view.offset - spans[number].start,
            }


def _view(tensor: Tensor) -> View:
    return View(tensor.shape, tensor.stride(), int(tensor.storage_offset()) * bool(tensor.numel()))


def _unusual(tensor: Tensor) -> str:
    kinds = {
        "nested": tensor.is_nested,
        "quantised": tensor.is_quantized,
        "oneDNN": tensor.is_mkldnn,
        "meta": tensor.is_meta,
        "symbolic zero": tensor._is_zerotensor(),
    }
    return next((kind for kind, holds in kinds.items() if holds), "")


def _on_host(given: dict[Any, Any]) -> list[Any]:
    """The arguments that stay on the CPU while the op runs on a card, such as Adam's steps."""
    places = {name: {t.is_cpu for t in tensors_in(value)} for name, value in given.items()}
    on_a_card = any(False in each for each in places.values())
    return [name for name, each in places.items() if on_a_card and each == {True}]


def _without_floats(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_floats(each) for each in node]
    if isinstance(node, dict):
        return {
            k: None if k in ("float", "complex") else _without_floats(v) for k, v in node.items()
        }
    return node
