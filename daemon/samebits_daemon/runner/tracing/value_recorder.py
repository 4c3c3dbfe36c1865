"""Records a run as a graph of its ops' outputs, with their values.

Digests cannot compare a row with its batch, and do not say how large a difference is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.records import FirstOp
from samebits_daemon.model.traces import Site
from samebits_daemon.runner.tracing.workload_tracer import Watch
from samebits_daemon.suites.workload import Call, Sample
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, tensors_in
from samebits_daemon.torch_core.outputs import Tensors, inexact, on_host
from samebits_daemon.tracer.schemas import schema_of
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tensors import dense_parts
from samebits_daemon.tracer.tracer import checksum, unobserved, written_tensors

_COPIES = ("aten.clone", "aten._to_copy", "aten.to", "aten.contiguous", "aten.reshape")


@dataclass(eq=False)
class Node:
    """One output of one op."""

    name: str
    site: Site
    position: int  # of the op in its run
    slot: int  # among the op's outputs
    call: int  # which call of the workload ran it
    count: int  # how often that call had run this op at this site before
    arguments: int  # a checksum of the plain ones
    inputs: tuple["Node", ...]
    is_routed: bool = False  # see `_Contents`
    value: Tensor = field(init=False)  # on the host

    @property
    def key(self) -> object:
        """Equal for the same op in two runs of the same code."""
        return self.site, self.name, self.count, self.slot

    def as_first_op(self) -> FirstOp:
        return first_op_at(self.name, self.site, self.position)


def first_op_at(name: str, site: Site, position: int) -> FirstOp:
    where = {"module": site.module, "source": site.source, "code": site.code}
    return FirstOp(name=name, backward=site.backward, position=position, **where)  # type: ignore[arg-type]


class _Contents(NamedTuple):
    writers: tuple[Node, ...]
    is_data: bool  # whether it comes from floating-point inputs or weights, as a mask does not
    # Whether indices that come from data led to it. An expert's tokens are in no fixed order.
    is_routed: bool = False


Keep = Callable[[Node, Tensor], Tensor]  # given a new node and its live tensor, gives its value


def copy_of(_node: Node, tensor: Tensor) -> Tensor:
    return on_host(tensor).clone()


class Graph:
    """With `data_only`, masks and indices get no nodes: in another shape they rightly differ."""

    def __init__(self, keep: Keep = copy_of, *, data_only: bool = False) -> None:
        self.nodes: list[Node] = []
        self.results: Tensors = {}
        self.call, self.position = 0, -1
        self._keep, self._data_only = keep, data_only
        self._counts: Counter[tuple[int, Site, str]] = Counter()
        self._attribute = f"_samebits_contents_{id(self)}"
        self._token = object()  # another graph may get the same id later

    def writers(self, tensors: Iterable[Tensor]) -> tuple[Node, ...]:
        return self._contents(tensors).writers

    def _contents(self, tensors: Iterable[Tensor]) -> _Contents:
        found: list[_Contents] = []
        for part in dense_parts(tensors):
            token, known = getattr(part.untyped_storage(), self._attribute, (None, None))
            outside = _Contents((), inexact(part) and part.numel() > 1)
            own = known if known and token is self._token else outside
            found.append(own._replace(is_routed=True) if own.is_data and not inexact(part) else own)
        writers = tuple(dict.fromkeys(node for each in found for node in each.writers))
        return _Contents(writers, any(x.is_data for x in found), any(x.is_routed for x in found))

    def _fill(self, tensor: Tensor, contents: _Contents) -> None:
        for part in dense_parts([tensor]):
            part.untyped_storage().__dict__[self._attribute] = self._token, contents

    def add(self, op: Op, args: Args, kwargs: Kwargs, result: Any, site: Site | None) -> None:
        """An op with no site is not the workload's, and only passes its inputs on."""
        schema = schema_of(op)
        self.position += site is not None
        if schema.passes:
            return
        with unobserved():
            read = [] if schema.allocates else list(tensors_in((args, kwargs)))
            contents = self._contents(read)
            written = written_tensors(schema, op, args, kwargs, result)
            count = self._counts[self.call, site or Site(), schema.name]
            made = False
            for slot, tensor in enumerate(written):
                computed = schema.mutates or not _is_copy(schema.name, read, tensor)
                wanted = not self._data_only or (contents.is_data and inexact(tensor))
                has_values = not (schema.allocates or slot in schema.opaque) and _is_plain(tensor)
                if site is None or not (computed and wanted and has_values):
                    self._fill(tensor, contents)
                    continue
                where = (schema.name, site, self.position, slot, self.call, count)
                arguments = checksum([*args, *kwargs.values()])
                node = Node(*where, arguments, contents.writers, contents.is_routed)
                node.value, made = self._keep(node, tensor), True
                self.nodes.append(node)
                self._fill(tensor, contents._replace(writers=(node,)))
            self._counts[self.call, site or Site(), schema.name] += made


def _is_plain(tensor: Tensor) -> bool:
    """A subclass's values cannot be read without running its own ops."""
    is_subclass = torch._C._dispatch_keys(tensor).has(torch.DispatchKey.Python)
    return not (is_subclass or tensor.is_nested or tensor.is_meta) and tensor.numel() > 0


def _is_copy(name: str, read: Sequence[Tensor], output: Tensor) -> bool:
    """Whether it holds exactly its input's values."""
    if name in _COPIES:
        return torch.promote_types(read[0].dtype, output.dtype) is output.dtype
    # In inference mode, an op such as dropout arrives whole, and may return its input.
    return any(output is each for each in read)


class ValueRecorder(OpMode):
    """Records the ops of the calls that it `follows`, and of every backward pass."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._sites = Sites(ValueRecorder._call.__code__)
        self._graph, self._inside, self._calls = Graph(), False, 0
        self._by_call = False
        self.watch: Watch = lambda *_: None

    def follows(self, call: Call) -> Call:
        return partial(self._call, call)

    def _call(self, call: Call, sample: Sample) -> Any:
        self._inside, self._graph.call = True, self._calls * self._by_call
        self._calls += 1
        try:
            return call(sample)
        finally:
            self._inside = False

    def record(
        self,
        function: Callable[[], Tensors],
        graph: Graph,
        *,
        by_call: bool = False,
        enters: bool = True,
    ) -> Graph:
        """Unless this `enters` the mode, the function must."""
        self._graph, self._calls, self._by_call = graph, 0, by_call
        mode: AbstractContextManager[object] = self if enters else nullcontext()
        with mode:
            graph.results = function()
        self._graph = Graph()
        return graph

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        site = None
        if self._inside or torch._C._current_autograd_node() is not None:
            site = self._sites.here()
            self.watch(self._graph.position + 1, op, args, kwargs)
        result = op(*args, **kwargs)
        self._graph.add(op, args, kwargs, result, site)
        return result
