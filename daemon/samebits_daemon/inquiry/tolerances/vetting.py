"""Holds every run that a row rests on to the sweep's own rule: rounding, or fault?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, reduce

from samebits.records import Check
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.tolerances.rows import Row, Series, of_sample
from samebits_daemon.judge.docket import GRADCHECKS, Docket
from samebits_daemon.judge.units import Score, Standing, score, worst
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Distance, Reference
from samebits_daemon.model.findings import NO_VERDICT, RACES
from samebits_daemon.sweep.references import References
from samebits_daemon.tensors.bounds import Bounds
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.tensors.shelf import DamagedTensorError

_BETWEEN_RUNS, _TO_FLOAT64 = "its runs differ", "a run differs from the float64 reference"
# Whose reference can tell how far rounding moves a check's results.
_REFERRED_TO = {
    Check.FORWARD: Check.FORWARD,
    Check.BACKWARD: Check.BACKWARD,
    Check.GRADCHECK: Check.BACKWARD,
}


class Vetting:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._made: dict[tuple[str, Check], Reference] = {}
        self.bounds = lru_cache(4)(self._bounds)

    @cached_property
    def _references(self) -> References:
        return self._inquiry.references()

    def _bounds(self, digests: tuple[str, ...]) -> Bounds:
        results = (unpack_result(self._inquiry.store.tensors.get(digest)) for digest in digests)
        return reduce(Bounds.including, results, Bounds.of(next(results)))

    def reference(self, case: Case, check: Check) -> Reference | None:
        return self._made.get((case.id, _REFERRED_TO.get(check, check)))

    def vet(self, rows: Sequence[Row]) -> None:
        """Refuses the rows in which anything is more than rounding."""
        pairs = [(row, series) for row in rows if not row.settled for series in row.series]
        self._refer(pairs)
        waiting = []
        for row, series in pairs:
            try:
                if self._is_comparable(row, series) and (apart := self._apart(row, series)):
                    waiting.append((row, series, apart))
            except DamagedTensorError as error:
                row.refuse(f"{error}: sweep again")
        dockets: dict[tuple[str, Check], Docket] = {}
        for row, series, _ in waiting:
            case, check = series.case, row.tolerance.check
            docket = self._docket(case, _REFERRED_TO.get(check, check))
            dockets.setdefault((case.id, docket.check), docket)
        while True:
            scores = []
            for row, series, apart in waiting:
                check = row.tolerance.check
                docket = dockets[series.case.id, _REFERRED_TO.get(check, check)]
                scores.append({what: _score(docket, each) for what, each in apart.items()})
            if not (wanting := [d for d in dockets.values() if self._references.is_open(d)]):
                break
            self._references.supply(wanting, self._inquiry.sweep.request.repeats)
        self._inquiry.raise_if_stopped()
        self._made |= {key: each.reference for key, each in dockets.items() if each.reference}
        for (row, series, _), scored in zip(waiting, scores, strict=True):
            for what, each in scored.items():
                _conclude(row, series, what, each)

    def _refer(self, pairs: Sequence[tuple[Row, Series]]) -> None:
        missing = {
            (series.case.id, check): (series.case, check)
            for row, series in pairs
            if (check := _REFERRED_TO.get(row.tolerance.check)) and not series.case.random
            if row.tolerance.check not in GRADCHECKS or not series.steady
            if (series.case.id, check) not in self._made
        }
        if missing:
            self._made |= self._references.for_all(list(missing.values()))
            self._inquiry.raise_if_stopped()

    def _is_comparable(self, row: Row, series: Series) -> bool:
        case, check = series.case, row.tolerance.check
        for device, processes in series.by_device.items() if not series.swept[1:] else ():
            first = processes[0]
            if (
                first != series.swept
                and not first[1:]
                and 1 < processes.count(first) == len(processes)
            ):
                why = (
                    f"{device} now gives other bits than in the sweep, in every run: "
                    "it may be faulty, or something has changed. Sweep again"
                )
                row.refuse(of_sample(case, why), fault=True)
        reference = self.reference(case, check)
        if check not in GRADCHECKS and not case.random and not (reference and reference.digest):
            row.refuse(of_sample(case, f"{NO_VERDICT}, since it has no float64 reference now"))
        return not row.settled

    def _apart(self, row: Row, series: Series) -> dict[str, list[Distance]]:
        """What has yet to be judged. The sweep has done so for the result of a steady case."""
        case, check = series.case, row.tolerance.check
        if check in GRADCHECKS:
            return {_BETWEEN_RUNS: _passes(series)} if series.widest and not series.steady else {}
        if series.steady and not (case.traits and case.traits.not_unique):
            return {}
        ours = self.bounds(series.bounds)
        apart = {_BETWEEN_RUNS: [distance(ours.high, ours.low)]}
        if reference := self.reference(case, check):
            wide = self.bounds((reference.digest,)).low
            apart[_TO_FLOAT64] = [distance(ours.low, wide), distance(ours.high, wide)]
        return apart

    def _docket(self, case: Case, check: Check) -> Docket:
        setting, reference = self._inquiry.setting(), self.reference(case, check)
        return Docket(setting=setting, case=case, check=check, observations=(), reference=reference)


def _passes(series: Series) -> list[Distance]:
    """The sweep's widest gap counts too. It does not say where, so take the largest gradient."""
    if series.nondet_tol <= max(each.max_abs for each in series.widest):
        return [series.widest]
    largest = max(series.widest, key=lambda each: each.scale)
    return [series.widest, (replace(largest, max_abs=series.nondet_tol, differing=1, index=()),)]


def _score(docket: Docket, distances: Sequence[Distance]) -> Score:
    """The judge looks distances up by digest, and bounds have none."""
    docket.setting = replace(docket.setting, distance=lambda place, _: distances[int(place)])
    return worst(score(docket, str(place), "") for place in range(len(distances)))


def _conclude(row: Row, series: Series, what: str, scored: Score) -> None:
    case = series.case
    if scored.standing is Standing.ROUNDING:
        return
    if what == _TO_FLOAT64 and case.traits and (op := case.traits.not_unique):
        why = f"{op} has several right answers, so test its invariants and not its elements"
        row.refuse(of_sample(case, why))
        return
    race = row.finding_on(case, RACES)
    row.refuse(
        of_sample(case, f"{what} {scored.amount()}: {scored.against_limit()}"),
        fault=scored.standing is Standing.BEYOND,
        finding=race.id if race else "",
    )
