"""Fits each row's tolerance, and reports it only after fresh runs have passed it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from functools import cache

from samebits.errors import InvalidRequestError
from samebits.records import Check, Tolerance, Tolerances
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.tolerances.rounding_check import RoundingCheck
from samebits_daemon.inquiry.tolerances.rows import Row, read_rows
from samebits_daemon.inquiry.tolerances.sampling import Sampler
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.names import count, listed
from samebits_daemon.tensors.blob_store import DamagedTensorError
from samebits_daemon.tensors.closeness import RequiredTolerance, atol_for, needs, tightest

MARGIN, RUNS = 2.0, 100
_MOST_MARGIN, _MOST_RUNS = 100, 100_000
_FITS = 3


def measure_tolerances(
    inquiry: Inquiry,
    *,
    match: Sequence[str] = (),
    margin: float | None = None,
    runs: int | None = None,
) -> Tolerances:
    """A case that varies is run `runs` times for the fit, and as often again to check it."""
    margin, runs = MARGIN if margin is None else margin, RUNS if runs is None else runs
    if not 1 <= margin <= _MOST_MARGIN:
        raise InvalidRequestError(f"margin must be from 1 to {_MOST_MARGIN}, not {margin:g}")
    if not 2 <= runs <= _MOST_RUNS:
        raise InvalidRequestError(f"runs must be from 2 to {_MOST_RUNS:,}, not {runs}")
    rows, peers = read_rows(inquiry, match)
    if not rows:
        raise InvalidRequestError(f"sweep {inquiry.sweep.id} ran no check on these workloads")
    _Adviser(inquiry, rows, Sampler(inquiry, peers, runs), margin).advise()
    return Tolerances(
        sweep=inquiry.sweep.id,
        margin=margin,
        tolerances=tuple(row.tolerance for row in rows),
        notes=tuple(_notes(inquiry, rows)),
    )


class _Adviser:
    def __init__(self, inquiry: Inquiry, rows: list[Row], sampler: Sampler, margin: float) -> None:
        self._inquiry, self._rows, self._sampler, self._margin = inquiry, rows, sampler, margin
        self._rounding_check = rounding_check = RoundingCheck(inquiry)
        self._between = cache(
            lambda ours, theirs: needs(*map(rounding_check.bounds, (ours, theirs)))
        )
        anchor = inquiry.swept[inquiry.sweep.reference_device].peer_group
        self._anchors = {_across_kinds(row): row for row in rows if row.peer_group == anchor}

    def _open(self) -> list[Row]:
        return [row for row in self._rows if not row.settled]

    def _say(self, doing: str) -> None:
        tolerances = tuple(map(_so_far, self._rows))
        sweep, notes = self._inquiry.sweep.id, (f"It was interrupted while {doing}.",)
        self._inquiry.share(
            Tolerances(
                sweep=sweep, margin=self._margin, tolerances=tolerances, notes=notes, partial=True
            )
        )
        self._inquiry.say(doing)

    def advise(self) -> None:
        self._sampler.find_devices(self._open())
        self._refuse_faults()
        for row in self._open():  # so that an interruption has figures to show
            self._fit(row, 0)
        # For a steady case, the sweep's own runs are all the fit needs.
        if varying := [(row, s) for row in self._open() for s in row.series if not s.steady]:
            self._say(f"measuring what varies from run to run: {len(varying):,} to go")
            self._sampler.run(varying)
            self._refuse_faults()
        for refits in range(_FITS):
            for row in self._open():
                self._fit(row, refits)
            if not (fitted := self._open()):
                return
            again = "fitting again, and " if refits else ""
            self._say(f"{again}checking on fresh runs: {len(fitted):,} to go")
            steady = [[series.steady for series in row.series] for row in fitted]
            self._sampler.run([(row, series) for row in fitted for series in row.series])
            self._refuse_faults()
            for row, before in zip(fitted, steady, strict=True):
                # A race that first shows in the fresh runs needs a new fit, even if this one covers
                # it.
                foreseen = before == [series.steady for series in row.series]
                if not row.settled and self._holds(row) and foreseen:
                    row.change(fresh_runs=_runs(row) - row.tolerance.runs)
                    row.settled = True
        for row in self._open():
            row.refuse(f"fresh runs broke {_FITS} fits in a row: try more runs, or a wider margin")

    def _refuse_faults(self) -> None:
        self._rounding_check.refuse_faults(self._rows)
        faults = {row.scope: row.tolerance for row in reversed(self._rows) if row.tolerance.fault}
        for row in self._rows:
            if fault := faults.get(row.scope):
                why = f"under {fault.check}, {fault.refusal}"
                row.refuse(why, fault=True, finding=fault.finding)

    def _fit(self, row: Row, refits: int) -> None:
        row.change(runs=_runs(row), refits=refits)
        if row.tolerance.check in GRADCHECKS:
            if math.isfinite(gap := _widest_gap(row)):
                row.change(nondet_tol=_rounded_up(self._margin * gap), against=("runs",))
            else:
                row.refuse("a gradient was not finite in one backward pass only", fault=True)
        elif (found := self._needs(row)) is not None:
            atol, rtol = (_rounded_up(self._margin * each) for each in tightest(found))
            row.change(atol=atol, rtol=rtol)

    def _holds(self, row: Row) -> bool:
        """Whether the tolerance covers every run so far, including the fresh ones."""
        own = row.tolerance
        if own.nondet_tol is not None:
            return _widest_gap(row) <= own.nondet_tol
        found = self._needs(row)
        return found is not None and atol_for(found, own.rtol or 0.0) <= (own.atol or 0.0)

    def _needs(self, row: Row) -> list[RequiredTolerance] | None:
        """The tolerances that the row's runs need.

        If none can do, refuses the row and returns None.
        """
        anchor = self._anchors.get(_across_kinds(row), row)
        anchored = anchor is not row and not anchor.tolerance.refusal
        theirs = {series.case.id: series.bounds for series in anchor.series} if anchored else {}
        found: list[RequiredTolerance] = []
        try:
            for series in row.series:
                others = [] if series.steady else [series.bounds]
                if series.plain:
                    others = [series.plain]
                elif reference := self._rounding_check.reference(series.case, row.tolerance.check):
                    others += filter(None, [(reference.digest,), theirs.get(series.case.id)])
                found += (need for each in others for need in self._between(series.bounds, each))
        except DamagedTensorError as error:
            row.refuse(f"{error}: sweep again")
            return None
        if math.isinf(atol_for(found, 0.0)):
            row.refuse("an integer, an infinity or a NaN differs, which no tolerance should cover")
            return None
        referred = not any(series.case.random for series in row.series)
        covers = {"float64": referred, "runs": True, "reference_device": referred and anchored}
        against = tuple(name for name, covered in covers.items() if covered)
        row.change(against=("plain",) if row.tolerance.variant else against)
        return found


def _so_far(row: Row) -> Tolerance:
    """A fit that fresh runs have not checked is not advice, so it is given only in words."""
    if row.settled:
        return row.tolerance
    own, names = row.tolerance, ("atol", "rtol", "nondet_tol")
    fitted = " and ".join(f"{n}={getattr(own, n):g}" for n in names if getattr(own, n) is not None)
    unchecked = replace(row)
    unchecked.refuse(f"{count(own.runs, 'run')} gave {fitted}, which no fresh run has checked")
    return unchecked.tolerance


def _across_kinds(row: Row) -> tuple[tuple[str, ...], Check]:
    return row.scope[:-1], row.tolerance.check


def _runs(row: Row) -> int:
    return sum(series.runs for series in row.series)


def _widest_gap(row: Row) -> float:
    return max(series.nondet_tol for series in row.series)


def _rounded_up(value: float) -> float:
    """Rounds up to two significant digits."""
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(value)))


def _notes(inquiry: Inquiry, rows: Sequence[Row]) -> Iterator[str]:
    advised = [(row, series) for row in rows if not row.tolerance.refusal for series in row.series]
    for remark, names in {
        "With random numbers there is no reference, so only runs under one seed are covered": [
            row
            for row, series in advised
            if series.case.random and row.tolerance.atol is not None and not series.plain
        ],
        "Fewer runs were made than were asked for, to stay within the sweep's timeout": [
            row for row, series in advised if series.cut_short
        ],
        "Results varied only between processes, so each process is one trial, and a sweep with "
        "more processes gives surer advice": [row for row, series in advised if series.by_process],
    }.items():
        if workloads := list(dict.fromkeys(row.tolerance.workload for row in names)):
            yield f"{remark}: {listed(workloads)}."
    yield from inquiry.sweep.problems
