"""Picks one fixed answer for ops that have several right answers.

The signs of singular vectors, the order of ties and the winner among colliding writes are up to the
kernel. Under `Canonical`, each such op's answer is replaced by a chosen one that is equivalent to
it, so what remains to compare is its invariants. A wrong answer stays wrong.
"""

from typing import Any

from samebits_daemon.model.dtypes import FORMATS, coarsest
from samebits_daemon.torch_core.canonical.bases import BASES
from samebits_daemon.torch_core.canonical.collisions import COLLISIONS
from samebits_daemon.torch_core.canonical.ties import TIES
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode, arguments, op_name

# Each takes the op's arguments, its result and the case's eps. It changes the result in place, and
# returns whether the op had a choice.
_RULES = BASES | TIES | COLLISIONS


class Canonical(OpMode):
    def __init__(self, dtype: str) -> None:
        super().__init__()
        self._eps = FORMATS[coarsest(dtype) or "float32"].eps
        self.seen = ""  # the first op that had a choice

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = op(*args, **kwargs)
        rule = _RULES.get(op_name(op))
        if rule and rule(arguments(op, args, kwargs), result, self._eps):
            self.seen = self.seen or op_name(op).strip("_")
        return result
