"""Chooses, among all the differences between two traces, the one that matters.

It is the earliest that reaches the results: what a workload returned, or the parameters and
gradients after an optimiser step. If the results agree, or a script has no optimiser, it is the
first that `_matters` by itself. A timer in a tensor does not, and neither does unread memory.
"""

import re
from dataclasses import dataclass, field

from samebits_daemon.alignment.origins import (
    FROM_OUTSIDE,
    Difference,
    Entry,
    Origin,
    differences,
    side_and_op,
)
from samebits_daemon.alignment.pairing import Pairing
from samebits_daemon.model.recordings import COLLECTIVE
from samebits_daemon.model.traces import RESULTS, Site

_COPIES = re.compile(r"aten\.(clone|_to_copy|to|cat|stack|lift_fresh|contiguous|\w+_)|DataLoader.*")
_MADE_BY_TORCH = (Entry.OP, Entry.LAYOUT, Entry.GENERATOR, Entry.COLLECTIVE)
_LARGEST_LOG = 16  # elements. A timer may be added to a small tensor of other statistics.


@dataclass
class Parting:
    origin: Origin | None = None
    shows_at: int = 0  # the row at which it reached the results, or else began to matter
    # An earlier difference in torch that may have caused `origin`, by way of `item` or `tolist`.
    through_python: Origin | None = None
    ignored: list[Origin] = field(default_factory=list)  # the first at each line
    sent: dict[str, Origin] = field(default_factory=dict)  # what differed in each collective


def first_difference(
    pairing: Pairing, *, results_differ: bool, same_code: bool = True, since_step: int = 0
) -> Parting:
    """`same_code`: whether an op that only one side ran is a surprise.

    The results of the steps before `since_step` are known to agree.
    """
    found, rules = Parting(), _Rules(pairing, same_code)
    seen: dict[tuple[str, Site], Origin] = {}
    collectives = {event.op: event.name for event in pairing.tables[0].events[COLLECTIVE]}
    for difference in differences(pairing):
        origin, (side, op) = difference.origin, side_and_op(pairing, difference.row)
        table = pairing.tables[side]
        if table.name(op) == RESULTS:
            if not results_differ or table.step(op) < since_step:
                continue  # the same tensors are listed in another order
            found.origin, found.shows_at = origin, difference.row
            break
        if side == 0 and op in collectives and pairing.ops[1][difference.row] >= 0:
            found.sent[collectives[op]] = origin
        if origin.row == difference.row:
            seen.setdefault((table.name(op), table.site(op)), origin)
        if found.origin is None and rules.matters(difference):
            found.origin, found.shows_at = origin, difference.row
            if not results_differ:
                break
    if found.origin and found.origin.entry in FROM_OUTSIDE:
        # In `weight * loss` only the backward op reaches the results. The number came in earlier.
        earlier = (each for each in seen.values() if rules.is_forward_of(each, found.origin))
        found.origin = next(earlier, found.origin)
    if found.origin is None:
        found.ignored = [each for each in seen.values() if each.entry is not Entry.UNPAIRED]
    elif found.origin.entry in (*FROM_OUTSIDE, Entry.UNPAIRED):
        # A line that has long differed with no effect is not a likely cause.
        since = rules.step(found.origin) - 1
        earlier = (
            each for each in seen.values() if each < found.origin and rules.step(each) >= since
        )
        found.through_python = next(filter(rules.is_made_by_torch, earlier), None)
    return found


class _Rules:
    def __init__(self, pairing: Pairing, same_code: bool) -> None:
        self._pairing, self._same_code = pairing, same_code
        self._has_results = any(RESULTS in table.names for table in pairing.tables)
        self._has_modules = any(site.module for table in pairing.tables for site in table.sites)

    def _op(self, row: int) -> tuple[str, Site, int]:
        """Its name, its site and the elements of its largest output."""
        side, op = side_and_op(self._pairing, row)
        table = self._pairing.tables[side]
        outputs = table.outputs_of(op)
        elements = table.outputs["elements"][outputs.start : outputs.stop].max(initial=0)
        return table.name(op), table.site(op), int(elements)

    def step(self, origin: Origin) -> int:
        side, op = side_and_op(self._pairing, origin.row)
        return self._pairing.tables[side].step(op)

    def is_forward_of(self, origin: Origin, other: Origin) -> bool:
        ours, theirs = self._op(origin.row)[1], self._op(other.row)[1]
        same_place = (ours.source, self.step(origin)) == (theirs.source, self.step(other))
        return origin.entry in FROM_OUTSIDE and theirs.backward and not ours.backward and same_place

    def is_made_by_torch(self, origin: Origin) -> bool:
        return origin.entry in _MADE_BY_TORCH and not self._may_be_scratch(origin)

    def _may_be_scratch(self, origin: Origin) -> bool:
        return origin.is_auxiliary and self._op(origin.row)[0].startswith(("aten.", "fsdp."))

    def matters(self, difference: Difference) -> bool:
        origin, (name, site, elements) = difference.origin, self._op(difference.row)
        is_first = origin.row == difference.row
        if origin.entry is Entry.UNINITIALISED:
            return not _COPIES.fullmatch(name) and not name.startswith(("c10d.", "_c10d"))
        # A checkpoint may yet overwrite random weights. A DataLoader may never use its seed.
        is_preliminary = self._op(origin.row)[1].phase == "initialisation"
        # A collective may carry another rank's timer.
        is_own = origin.entry in _MADE_BY_TORCH and origin.entry is not Entry.COLLECTIVE
        if is_own and not is_preliminary:
            return not (is_first and self._may_be_scratch(origin))
        if difference.equal_elements > (1 if site.module else _LARGEST_LOG):
            return not (is_preliminary and site.phase == "initialisation")
        if origin.entry is Entry.UNPAIRED and not self._has_results:
            if elements <= 1 and not self._pairing.paired[difference.row]:
                return False  # such as a running mean that is logged every few seconds
            gap = self._pairing.gap(origin.row) if is_first and elements > 1 else range(0)
            replaces = all(self._pairing.ops_in(gap, side) for side in (0, 1))
            return not is_preliminary and (self._same_code or replaces)
        if is_preliminary or self._has_results:
            return False
        if self._has_modules:
            return bool(site.module) and elements > _LARGEST_LOG
        return max(elements, difference.equal_elements) > 1
