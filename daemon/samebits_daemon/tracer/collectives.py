"""What a collective sends and receives, and a name for it that is the same on every rank."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits_daemon.torch_core.ops import Args, Kwargs, Op, arguments, op_name, tensors_in


class Collective(NamedTuple):
    name: str
    sent: list[Tensor]
    received: list[Tensor] | None  # None: whatever it returns


class Collectives:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def describe(self, op: Op, args: Args, kwargs: Kwargs) -> Collective:
        given, kind = arguments(op, args, kwargs), op_name(op)
        if op.namespace != "c10d":
            sent = list(tensors_in(args[0]))
            return Collective(self._next(f"functional {given.get('group_name')}"), sent, None)
        group = torch.distributed.ProcessGroup.unbox(given["process_group"])
        channel, rank = str(group.group_name), group.rank()
        if kind in ("send", "recv"):
            channel += f" from {given.get('src', rank)} to {given.get('dst', rank)}"
        only_receives = kind.startswith("recv") or (
            kind == "broadcast" and given["root_rank"] != rank
        )
        sent = [] if only_receives else _named(given, "input", "tensors")
        received = [] if kind == "send" else _named(given, "output", "tensors")
        return Collective(self._next(channel), sent, received)

    def _next(self, channel: str) -> str:
        self._counts[channel] += 1
        return f"{channel}: {self._counts[channel]}"


def _named(given: dict[str, Any], *prefixes: str) -> list[Tensor]:
    return list(tensors_in([value for name, value in given.items() if name.startswith(prefixes)]))
