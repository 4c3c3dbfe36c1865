"""Takes one op out of a run, with its inputs, and runs it with no model around it."""

import copy
import time
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits._workload import Declaration
from samebits_daemon.messages.explain import LONE_OP, OpTried, TryOp
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.runner.case.freezing import freeze
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.pairs import Place
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.tracing.cuts import UNRELATED, closest
from samebits_daemon.suites.workload import from_declaration
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.ops import Args, Kwargs, Op
from samebits_daemon.torch_core.outputs import on_host
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.tracer.schemas import schema_of
from samebits_daemon.tracer.tracer import unobserved, written_tensors

OpCall = tuple[str, Args, Kwargs]


class OpTaker:
    """Copies the call of the op at a position, if it has the expected name."""

    def __init__(self, position: int, name: str) -> None:
        self._position, self._name = position, name
        self.call: OpCall | None = None

    def __call__(self, position: int, op: Op, args: Args, kwargs: Kwargs) -> None:
        wanted = position == self._position and schema_of(op).name == self._name
        if wanted and isinstance(op, torch._ops.OpOverload):
            with unobserved():  # a deep copy keeps the strides and the alignment
                given = tree_map_only(Tensor, lambda x: copy.deepcopy(x.detach()), (args, kwargs))
            self.call = (str(op), given[0], given[1])


def as_case(
    original: Case,
    calls: Sequence[OpCall | None],
    keep: SaveTensors,
    slot: int = 0,
    place: Place | None = None,
) -> Case | None:
    """With two calls, output `slot` of the first is at `place` in that of the second."""
    if not calls or not all(calls):
        return None
    # Any other op is registered by the workload's own file.
    is_torchs = all(call and call[0].startswith("aten.") for call in calls)
    suite, name = (LONE_OP.name,) * 2 if is_torchs else (original.suite, original.workload)
    inputs = (list(calls), slot, tuple(place or Place()))
    workload = from_declaration(Declaration(name, _run, lambda: inputs, ()))
    try:
        return next(freeze(Suite(name=suite, digest=original.id), workload, "", keep, split=True))
    except (TypeError, ValueError):  # it takes what cannot be frozen, such as a generator
        return None


def try_op(prepared: PreparedCase, task: TryOp) -> OpTried:
    """Runs it until a result differs from the first, or it is out of runs or time."""
    deadline, digests, gap = time.monotonic() + task.seconds, list[str](), 0.0
    while not digests or (len(digests) < task.runs and time.monotonic() < deadline):
        calls, slot, place = prepared.inputs.fresh(prepared.device)[0].args
        seed_everything(device=prepared.device)
        outputs = [_run(*call) for call in calls]
        flat = (tensor for each in outputs for tensor in each.values())
        digests.append(digest_of(to_result({str(n): tensor for n, tensor in enumerate(flat)})))
        if outputs[1:] and not digests[1:]:
            found = closest(on_host(outputs[0][slot]), on_host(outputs[1][slot]), Place(*place))
            gap = found[0] if found else UNRELATED
        if digests[-1] != digests[0]:
            break
    return OpTried(digests[0], varies=digests[-1] != digests[0], gap=gap)


def _run(name: str, args: Args, kwargs: Kwargs) -> dict[int, Tensor]:
    op: Any = reduce(getattr, name.split("."), torch.ops)
    schema = schema_of(op)
    written = written_tensors(schema, op, args, kwargs, op(*args, **kwargs))
    return {slot: tensor for slot, tensor in enumerate(written) if slot not in schema.opaque}
