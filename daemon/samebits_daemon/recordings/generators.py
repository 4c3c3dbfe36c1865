"""Tells from two traces which random generators were in other states, and since when."""

from typing import NamedTuple

import numpy as np

from samebits_daemon.alignment.pairing import Pairing
from samebits_daemon.alignment.table import Table
from samebits_daemon.model.recordings import GENERATOR
from samebits_daemon.model.traces import Event

NAMES = {"random": "Python's `random`", "numpy.random": "numpy's global generator"}


class OtherState(NamedTuple):
    generator: str
    agreed_until: int | None  # the step of the last draw on which they agreed, if there was one
    was_just_used: bool


def python_generators(
    pairing: Pairing, since: tuple[int, int], ops: tuple[int, int]
) -> list[OtherState]:
    """Those that differ at these ops. A draw from the ops `since` on counts as just made."""
    found = []
    for name in NAMES:
        ours, theirs = (_changes(t, name, op) for t, op in zip(pairing.tables, ops, strict=True))
        if ours and theirs and ours[-1].value not in {each.value for each in theirs}:
            shared = {each.value for each in theirs}
            if theirs[-1].value in {each.value for each in ours}:
                continue  # one has only drawn more
            agreed = next((each for each in reversed(ours) if each.value in shared), None)
            step = agreed and pairing.tables[0].step(agreed.op)
            found.append(
                OtherState(name, step, ours[-1].op >= since[0] or theirs[-1].op >= since[1])
            )
    return sorted(found, key=lambda each: not each.was_just_used)


def _changes(table: Table, name: str, op: int) -> list[Event]:
    return [each for each in table.events[GENERATOR] if each.name == name and each.op <= op]


def last_agreed_draw(pairing: Pairing, row: int) -> int | None:
    """The last op of the first trace before this row that drew as its pair did, and as this one."""
    rows = np.flatnonzero(pairing.paired[: row + 1])
    ours, theirs = (
        t.ops["generator"][o[rows]] for t, o in zip(pairing.tables, pairing.ops, strict=True)
    )
    agreed = np.flatnonzero((ours == theirs) & (ours != 0) & (ours % 2 == ours[-1] % 2))
    return int(pairing.ops[0][rows[agreed[-1]]]) if len(agreed) else None


def unpaired_draw(pairing: Pairing, after: int | None, row: int) -> tuple[int, int] | None:
    """The side and op of the first draw that only one side made, after an op of the first trace."""
    start = 0 if after is None else int(np.flatnonzero(pairing.ops[0] == after)[0])
    for at in (np.flatnonzero(~pairing.paired[start:row]) + start).tolist():
        side = int(pairing.ops[0][at] < 0)
        if pairing.tables[side].ops["generator"][op := int(pairing.ops[side][at])]:
            return side, op
    return None
