"""Holds each observation against the float64 reference."""

from collections.abc import Iterator
from dataclasses import replace

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.docket import Docket, Want
from samebits_daemon.judge.lowering import explained_by, lowered_by
from samebits_daemon.judge.units import Score, Standing, allowing_for_choices, score, worst
from samebits_daemon.model.evidence import NO_VERDICT, Observed


class Accuracy:
    def __init__(self, docket: Docket) -> None:
        self._docket = docket
        self._by_results: dict[tuple[str, ...], Score] = {}  # devices that agree are scored once
        self._confirmed_on = ""
        scores = [self.of(observed) for observed in docket.ok]
        if scores and all(each and each.standing is Standing.BEYOND for each in scores):
            self._hear_second_reference()

    def of(self, observed: Observed) -> Score | None:
        """None if there is no reference."""
        reference = self._docket.reference
        if reference is None or not reference.digest:
            return None
        results = observed.runs.comparable
        if results not in self._by_results:
            scored = self._against(results, reference.digest)
            self._by_results[results] = allowing_for_choices(self._docket, scored, observed)
        return self._by_results[results]

    def _against(self, results: tuple[str, ...], reference: str) -> Score:
        return worst(score(self._docket, result, reference) for result in results)

    def _hear_second_reference(self) -> None:
        """When everything disagrees with the reference, the reference may be what is wrong."""
        second = self._docket.second_reference
        if second is None:
            self._docket.wants.add(Want.SECOND_REFERENCE)
        elif second.digest:
            self._confirmed_on = second.device
            for results, first in self._by_results.items():
                if self._against(results, second.digest).standing is not Standing.BEYOND:
                    doubt = f"a second reference, made on {second.device}, sides with the result"
                    self._by_results[results] = replace(
                        first, standing=Standing.UNDECIDED, doubt=doubt
                    )

    def lowered_by(self, observed: Observed) -> str:
        """The flag that explains an error beyond rounding, or ""."""
        return lowered_by(self._docket, observed, self.of)

    def findings(self) -> Iterator[Finding]:
        docket = self._docket
        if (reference := docket.reference) is None:
            return
        for observed in docket.ok:
            error = self.of(observed)
            if error is None:
                claim = f"{NO_VERDICT}, since it has no float64 reference: {reference.reason}"
                yield docket.finding(Kind.INACCURATE, Severity.INFO, observed, claim)
            elif error.standing is not Standing.ROUNDING:
                yield self._finding(observed, error, reference.device)

    def _finding(self, observed: Observed, error: Score, made_on: str) -> Finding:
        severity = Severity.INFO
        claim = f"it differs from the float64 reference {error.amount()}: {error.against_limit()}"
        if flag := self.lowered_by(observed):
            severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
        elif error.standing is Standing.BEYOND:
            again = f" and again on {self._confirmed_on}" if self._confirmed_on else ""
            severity, claim = Severity.ERROR, f"{claim}. The reference was made on {made_on}{again}"
        return self._docket.finding(Kind.INACCURATE, severity, observed, claim, **error.figures)
