"""Holds each observation against the float64 reference."""

from collections.abc import Iterator
from dataclasses import replace

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.docket import Docket, SecondReference
from samebits_daemon.judge.lowering import explained_by, lowered_by
from samebits_daemon.judge.scores import Score, Standing, worst
from samebits_daemon.judge.units import allowing_for_choices, score
from samebits_daemon.model.evidence import Observed, Reference
from samebits_daemon.model.findings import NO_VERDICT

_FRESH_REFERENCES = 6  # the most that are made to see whether a reference varies


class Accuracy:
    def __init__(self, docket: Docket) -> None:
        self._docket = docket
        self._by_results: dict[tuple[str, ...], Score] = {}  # devices that agree are scored once
        self._confirmed_on: dict[tuple[str, ...], str] = {}
        # When all of them disagree with the reference, the reference may be what is wrong.
        for want, accused in self._all_accused():
            self._hear_second_reference(want, accused)
        by_process = any(not (o.runs.steady or o.runs.differed_in_process) for o in docket.ok)
        if by_process and any(map(self.fails, docket.ok)) and self._reference_varies():
            for results, scored in self._by_results.items():
                if scored.standing is Standing.BEYOND:
                    self._doubt(results, "the reference too differs from process to process")

    def _reference_varies(self) -> bool:
        """As it does where the workload follows the order of a set."""
        docket = self._docket
        assert docket.reference is not None
        for process in range(1, _FRESH_REFERENCES + 1):
            if (again := docket.second_references.get(SecondReference(process=process))) is None:
                docket.wants.add(SecondReference(process=process))
                break
            if again.digest and score(docket, again.digest, docket.reference.digest).standing:
                return True
        return False

    def _doubt(self, results: tuple[str, ...], why: str) -> None:
        scored = self._by_results[results]
        self._by_results[results] = replace(scored, standing=Standing.UNDECIDED, doubt=why)

    def _all_accused(self) -> list[tuple[SecondReference, list[Observed]]]:
        """Every device, or every device under a torch other than the reference's."""
        setting = self._docket.setting
        groups = {SecondReference(): list(self._docket.ok)}
        for observed in self._docket.ok:
            if (torch := setting.devices[observed.device].torch) != setting.reference_torch:
                groups.setdefault(SecondReference(torch), []).append(observed)
        return [(w, group) for w, group in groups.items() if group and all(map(self.fails, group))]

    def fails(self, observed: Observed) -> bool:
        error = self.of(observed)
        return error is not None and error.standing is Standing.BEYOND

    def of(self, observed: Observed) -> Score | None:
        """None if there is no reference, or its author wants none."""
        reference = self._docket.reference
        if reference is None or not reference.digest or self._docket.case.skips_accuracy:
            return None
        results = observed.runs.comparable
        if results not in self._by_results:
            scored = self._against(results, reference.digest)
            self._by_results[results] = allowing_for_choices(self._docket, scored, observed)
        return self._by_results[results]

    def _against(self, results: tuple[str, ...], reference: str) -> Score:
        return worst(score(self._docket, result, reference) for result in results)

    def _hear_second_reference(self, want: SecondReference, accused: list[Observed]) -> None:
        second = self._docket.second_references.get(want)
        if second is None:
            self._docket.wants.add(want)
            return
        for results in {each.runs.comparable for each in accused} if second.digest else ():
            if self._against(results, second.digest).standing is Standing.BEYOND:
                self._confirmed_on[results] = second.device
            else:
                why = f"a second reference, made on {second.device}, sides with the result"
                self._doubt(results, why)

    def lowered_by(self, observed: Observed) -> str:
        """The flag that explains an error beyond rounding, or ""."""
        return lowered_by(self._docket, observed, self.of)

    def findings(self) -> Iterator[Finding]:
        docket = self._docket
        if (reference := docket.reference) is None or docket.case.skips_accuracy:
            return
        for observed in docket.ok:
            error = self.of(observed)
            if error is None:
                claim = f"{NO_VERDICT}, since it has no float64 reference: {reference.reason}"
                yield docket.finding(
                    Kind.INACCURATE, Severity.INFO, observed, claim, undecided=True
                )
            elif error.standing is not Standing.ROUNDING:
                yield self._finding(observed, error, reference)

    def _finding(self, observed: Observed, error: Score, reference: Reference) -> Finding:
        severity = Severity.INFO
        claim = f"it differs from the {reference.dtype} reference {error.amount()}: "
        claim += error.against_limit()
        if flag := self.lowered_by(observed):
            severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
        elif error.is_worthless:
            severity = Severity.WARNING
        elif error.standing is Standing.BEYOND:
            second = self._confirmed_on.get(observed.runs.comparable)
            again = f" and again on {second}" if second else ""
            severity = Severity.ERROR
            claim += f". The reference was made on {reference.device}{again}"
        return self._docket.finding(Kind.INACCURATE, severity, observed, claim, **error.figures)
