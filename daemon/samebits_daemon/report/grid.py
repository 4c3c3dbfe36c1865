"""A sweep added up by workload, config and column, for the page, JUnit and the tables.

Observations are counted and not kept, so memory grows only with the number of cells.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from samebits.records import Finding, Observation, Report, Status
from samebits_daemon.model.findings import affected_devices
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.model.names import count
from samebits_daemon.report.columns import Column

# Error units are counted in bins: 0, then up to each of these edges, then more, then infinite.
EDGES = tuple(2.0**exponent for exponent in range(-3, 13))
BINS = len(EDGES) + 3
_REASONS_IN_A_CELL = 4  # for each status
_LONGEST_REASON = 1500


class CellKey(NamedTuple):
    suite: str
    workload: str
    config: str
    column: int


@dataclass(slots=True)
class Gap:
    """A cell's observations that ended one way, for one reason."""

    status: Status
    reason: str
    first: str  # which observation, in words
    count: int = 0


@dataclass(slots=True)
class Cell:
    ok: int = 0
    runs: int = 0  # of the ok observations with more than one
    comparisons: int = 0  # all but the first of each
    differed: int = 0  # a lower bound: results are recorded once each, however often they came
    racy: tuple[tuple[str, str], ...] = ()  # the checks and dtypes whose runs differed
    error_units: float | None = None  # the largest
    gaps: tuple[Gap, ...] = ()
    findings: list[Finding] = field(default_factory=list)  # worst first

    def statuses(self) -> Counter[Status]:
        """How many gaps it has of each status, the worst status first."""
        counts: Counter[Status] = Counter()
        for gap in sorted(self.gaps, key=lambda one: one.status not in BROKEN):
            counts[gap.status] += gap.count
        return counts

    def runs_differed(self) -> str:
        """In words, how many runs differed from the first run of the same observation."""
        if not self.runs:
            return "not compared: one run each" if self.ok else "did not run"
        bound = "at least " if 0 < self.differed < self.comparisons else ""
        return f"{bound}{self.differed:,} of {count(self.runs, 'run')} differed"


def bin_of(error_units: float) -> int:
    if not math.isfinite(error_units):
        return BINS - 1
    return 1 + bisect_left(EDGES, error_units) if error_units > 0 else 0


class Grid:
    def __init__(self, report: Report, columns: Sequence[Column]) -> None:
        self.report = report
        self.columns = list(columns)
        self.cells: dict[CellKey, Cell] = defaultdict(Cell)
        # Counts in BINS, by dtype, config and column.
        self.errors: dict[tuple[str, str, int], list[int]] = defaultdict(lambda: [0] * BINS)
        self._index = {one: at for at, column in enumerate(columns) for one in column.devices}
        for each in report.findings:
            for column in self.columns_of(each):
                place = CellKey(each.suite, each.workload, each.config, column)
                self.cells[place].findings.append(each)

    def columns_of(self, finding: Finding) -> list[int]:
        return sorted({self._column(device) for device in affected_devices(finding) or ("",)})

    def _column(self, device: str) -> int:
        if device not in self._index:  # as when a sweep starts running while it is read
            self._index[device] = len(self.columns)
            self.columns.append(Column(device, (device,)))
        return self._index[device]

    def add(self, one: Observation) -> None:
        column = self._column(one.device)
        cell = self.cells[CellKey(one.suite, one.workload, one.config, column)]
        if one.status is not Status.OK:
            _gap_for(cell, one).count += 1
            return
        cell.ok += 1
        if one.runs > 1:
            cell.runs += one.runs
            cell.comparisons += one.runs - 1
        if one.digests[1:]:
            cell.differed += len(one.digests) - 1
            if (one.check, one.dtype) not in cell.racy:
                cell.racy += ((one.check, one.dtype),)
        if one.error_units is not None:
            units = math.inf if math.isnan(one.error_units) else one.error_units
            cell.error_units = max(cell.error_units or 0.0, units)
            self.errors[one.dtype, one.config, column][bin_of(units)] += 1

    def configs(self) -> list[str]:
        named = [config.name for config in self.report.sweep.configs]
        return list(dict.fromkeys([*named, *(place.config for place in self.cells)]))

    def workloads(self) -> dict[tuple[str, str], str]:
        """Each workload's title, by suite and name. It shows the suite if the name is shared."""
        keys = sorted({(place.suite, place.workload) for place in self.cells})
        uses = Counter(name for _, name in keys)
        return {(suite, name): name + f" ({suite})" * (uses[name] > 1) for suite, name in keys}

    def in_order(self) -> list[tuple[CellKey, Cell]]:
        order = {config: at for at, config in enumerate(self.configs())}
        places = sorted(self.cells, key=lambda at: (at[:2], at.column, order[at.config]))
        return [(place, self.cells[place]) for place in places]


def fill(grids: Sequence[Grid], observations: Iterable[Observation]) -> None:
    for observation in observations:
        for grid in grids:
            grid.add(observation)


def _gap_for(cell: Cell, one: Observation) -> Gap:
    """Reasons can all differ, as by an address, so after a few the rest are counted together."""
    reason = one.reason
    if reason[_LONGEST_REASON:]:
        reason = f"{reason[: _LONGEST_REASON // 2]} ... {reason[-_LONGEST_REASON // 2 :]}"
    alike = {gap.reason: gap for gap in cell.gaps if gap.status is one.status}
    if reason not in alike and len(alike) >= _REASONS_IN_A_CELL:
        reason = "other reasons"
    if reason in alike:
        return alike[reason]
    sample = f"sample {one.sample}, " if one.sample else ""
    gap = Gap(one.status, reason, f"{sample}{one.check}, {one.dtype} on {one.device}")
    cell.gaps += (gap,)
    return gap
