"""Checks that a row's runs differ only by rounding, with the rule that the sweep used."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, reduce
from itertools import chain

from samebits.records import Check
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.tolerances.rows import Row, Series, of_sample, several_answers
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.rule import by_largest, score
from samebits_daemon.judge.rounding.scores import Rating, Score, worst
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import GRADCHECKS, PAIRED, takes_reference
from samebits_daemon.model.evidence import Distance, Reference
from samebits_daemon.model.findings import NO_VERDICT, RACES
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.tensors.blob_store import DamagedTensorError
from samebits_daemon.tensors.bounds import Bounds
from samebits_daemon.tensors.results import pack_result, unpack_result

_BETWEEN_RUNS, _TO_FLOAT64 = "its runs differ", "a run differs from the float64 reference"
_TO_PLAIN = "a run differs from the plain form"
# For each check, the check whose reference shows how far rounding moves its results.
_REFERRED_TO = {
    Check.FORWARD: Check.FORWARD,
    Check.BACKWARD: Check.BACKWARD,
    Check.GRADCHECK: Check.BACKWARD,
    **{check: check for check in PAIRED},
}


class RoundingCheck:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._made: dict[tuple[str, Check], Reference] = {}
        self.bounds = lru_cache(4)(self._bounds)
        self._stored_bounds = cache(self._store_bounds)

    @cached_property
    def _references(self) -> References:
        return self._inquiry.references()

    def _bounds(self, digests: tuple[str, ...]) -> Bounds:
        results = (unpack_result(self._inquiry.store.tensors.get(digest)) for digest in digests)
        return reduce(Bounds.including, results, Bounds.of(next(results)))

    def reference(self, case: Case, check: Check) -> Reference | None:
        return self._made.get((case.id, _REFERRED_TO.get(check, check)))

    def refuse_faults(self, rows: Sequence[Row]) -> None:
        """Refuses the rows in which anything is more than rounding."""
        pairs = [(row, series) for row in rows if not row.settled for series in row.series]
        self._refer(pairs)
        evidences: dict[tuple[str, Check], CheckEvidence] = {}
        waiting: dict[tuple[str, Check], list[tuple[Row, Series]]] = defaultdict(list)
        for row, series in pairs:
            if self._is_comparable(row, series):
                case, check = series.case, row.tolerance.check
                key = (case.id, _REFERRED_TO.get(check, check))
                evidences[key] = self._inquiry.evidence(case, key[1], self.reference(case, check))
                waiting[key].append((row, series))

        def rule(evidence: CheckEvidence) -> list[tuple[Row, Series, dict[str, Score] | str]]:
            own = waiting[evidence.case.id, evidence.check]
            return [(row, series, self._scores(evidence, row, series)) for row, series in own]

        settled = (
            self._inquiry.settle(self._references, evidences.values(), rule) if evidences else []
        )
        self._made |= {key: each.reference for key, each in evidences.items() if each.reference}
        for row, series, scores in chain.from_iterable(settled):
            if isinstance(scores, str):
                row.refuse(f"{scores}: sweep again")
            else:
                for what, each in scores.items():
                    _conclude(row, series, what, each)

    def _refer(self, pairs: Sequence[tuple[Row, Series]]) -> None:
        missing = {
            (series.case.id, check): (series.case, check)
            for row, series in pairs
            if (check := _REFERRED_TO.get(row.tolerance.check))
            if takes_reference(series.case, check)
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
        needs_one = check not in (*GRADCHECKS, *PAIRED) and not case.random
        if needs_one and not (reference and reference.digest):
            row.refuse(of_sample(case, f"{NO_VERDICT}, since it has no float64 reference now"))
        return not row.settled

    def _scores(self, evidence: CheckEvidence, row: Row, series: Series) -> dict[str, Score] | str:
        """Scores a series that varies.

        The sweep has judged the steady ones already. If a file is damaged, returns the error
        message.
        """
        if row.tolerance.check in GRADCHECKS:
            varies = series.widest and not series.steady
            gaps = [by_largest(evidence, each) for each in _passes(series)] if varies else []
            return {_BETWEEN_RUNS: worst(gaps)} if gaps else {}
        if series.steady and not (series.case.traits and series.case.traits.not_unique):
            return {}
        try:
            low, high = self._stored_bounds(series.bounds)
            scores = {_BETWEEN_RUNS: score(evidence, high, low)}
            if series.plain:
                others = self._stored_bounds(series.plain)
                gaps = [score(evidence, high, others[0]), score(evidence, low, others[1])]
                scores[_TO_PLAIN] = worst(gaps)
            elif evidence.reference:
                exact = evidence.reference.digest
                scores[_TO_FLOAT64] = worst(score(evidence, each, exact) for each in (low, high))
        except DamagedTensorError as error:
            return str(error)
        return scores

    def _store_bounds(self, digests: tuple[str, ...]) -> list[str]:
        bounds, tensors = self.bounds(digests), self._inquiry.store.tensors
        return [tensors.put(*pack_result(each)) for each in (bounds.low, bounds.high)]


def _passes(series: Series) -> Distance:
    """The differences between backward passes, including the largest one in the sweep.

    The sweep does not record which gradient that was in, so this assumes the largest gradient.
    """
    if series.nondet_tol <= max(each.max_abs for each in series.widest):
        return series.widest
    largest = max(series.widest, key=lambda each: each.scale)
    return (*series.widest, replace(largest, max_abs=series.nondet_tol, differing=1, index=()))


def _conclude(row: Row, series: Series, what: str, scored: Score) -> None:
    case = series.case
    if scored.rating is Rating.ROUNDING:
        return
    if what == _TO_FLOAT64 and case.traits and (op := case.traits.not_unique):
        row.refuse(of_sample(case, several_answers(op)))
        return
    race = row.finding_on(case, RACES)
    row.refuse(
        of_sample(case, f"{what} {scored.amount()}: {scored.against_limit()}"),
        fault=scored.rating is Rating.BEYOND,
        finding=race.id if race else "",
    )
