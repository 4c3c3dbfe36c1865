"""Compares each observation with the float64 reference."""

from collections.abc import Iterator
from dataclasses import replace

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence, SecondReference
from samebits_daemon.judge.rounding.lower_precision import explained_by, lowered_by
from samebits_daemon.judge.rounding.rule import allowing_for_choices, score
from samebits_daemon.judge.rounding.scores import Rating, Score, worst
from samebits_daemon.model.cases import Reduction
from samebits_daemon.model.evidence import Observed, Reference
from samebits_daemon.model.findings import NO_VERDICT
from samebits_daemon.model.names import count

_FRESH_REFERENCES = 6  # the most that are made to see whether a reference varies


class Accuracy:
    def __init__(self, evidence: CheckEvidence) -> None:
        self._evidence = evidence
        self._by_results: dict[tuple[str, ...], Score] = {}  # devices that agree are scored once
        self._confirmed_on: dict[tuple[str, ...], str] = {}
        # When all of them disagree with the reference, the reference may be what is wrong.
        for need, candidate in self._failing_groups():
            self._check_second_reference(need, candidate)
        unsteady = [each.runs for each in evidence.ok if not each.runs.steady]
        # Two processes often agree on the order of a set. What varies from call to call does not.
        tries = 1 if all(each.differed_in_process for each in unsteady) else _FRESH_REFERENCES
        if unsteady and any(map(self.fails, evidence.ok)) and self._reference_varies(tries):
            for results, scored in self._by_results.items():
                if scored.rating is Rating.BEYOND:
                    self._doubt(results, "the reference too differs from process to process")

    def _reference_varies(self, tries: int) -> bool:
        """Whether the reference varies between processes, as when a workload iterates a set."""
        evidence = self._evidence
        assert evidence.reference is not None
        for process in range(1, tries + 1):
            if (again := evidence.second_references.get(SecondReference(process=process))) is None:
                evidence.needs.add(SecondReference(process=process))
                break
            if again.digest and score(evidence, again.digest, evidence.reference.digest).rating:
                return True
        return False

    def _doubt(self, results: tuple[str, ...], why: str) -> None:
        scored = self._by_results[results]
        self._by_results[results] = replace(scored, rating=Rating.UNDECIDED, doubt=why)

    def _failing_groups(self) -> list[tuple[SecondReference, list[Observed]]]:
        """All devices if they all fail, or all that have another torch than the reference."""
        context = self._evidence.context
        groups = {SecondReference(): list(self._evidence.ok)}
        for observed in self._evidence.ok:
            if (torch := context.devices[observed.device].torch) != context.reference_torch:
                groups.setdefault(SecondReference(torch), []).append(observed)
        return [(w, group) for w, group in groups.items() if group and all(map(self.fails, group))]

    def fails(self, observed: Observed) -> bool:
        error = self.of(observed)
        return error is not None and error.rating is Rating.BEYOND

    def of(self, observed: Observed) -> Score | None:
        """Its error. None if there is no reference, or the workload skips accuracy."""
        reference = self._evidence.reference
        if reference is None or not reference.digest or self._evidence.case.skips_accuracy:
            return None
        results = observed.runs.comparable
        if results not in self._by_results:
            scored = self._against(results, reference.digest)
            self._by_results[results] = allowing_for_choices(self._evidence, scored, observed)
        return self._by_results[results]

    def _against(self, results: tuple[str, ...], reference: str) -> Score:
        return worst(score(self._evidence, result, reference) for result in results)

    def _check_second_reference(self, need: SecondReference, candidate: list[Observed]) -> None:
        second = self._evidence.second_references.get(need)
        if second is None:
            self._evidence.needs.add(need)
            return
        for results in {each.runs.comparable for each in candidate} if second.digest else ():
            if self._against(results, second.digest).rating is Rating.BEYOND:
                self._confirmed_on[results] = second.device
            else:
                why = f"a second reference, made on {second.device}, sides with the result"
                self._doubt(results, why)

    def lowered_by(self, observed: Observed) -> str:
        """The flag that explains an error beyond rounding, or ""."""
        return lowered_by(self._evidence, observed, self.of)

    def findings(self) -> Iterator[Finding]:
        evidence = self._evidence
        if (reference := evidence.reference) is None or evidence.case.skips_accuracy:
            return
        for observed in evidence.ok:
            error = self.of(observed)
            if error is None:
                claim = f"{NO_VERDICT}, since it has no float64 reference: {reference.reason}"
                yield evidence.finding(
                    Kind.INACCURATE, Severity.INFO, observed, claim, undecided=True
                )
            elif error.rating is not Rating.ROUNDING:
                yield self._finding(observed, error, reference)

    def _finding(self, observed: Observed, error: Score, reference: Reference) -> Finding:
        severity = Severity.INFO
        claim = f"it differs from the {reference.dtype} reference {error.amount()}: "
        claim += error.against_limit()
        if self._evidence.case.reduction is Reduction.ERROR_COUNT:
            wrong = count(int(error.difference.max_abs), "element")
            severity = Severity.ERROR
            claim = f"it got {wrong} wrong, in work whose answer is exact and needs no rounding"
        elif flag := self.lowered_by(observed):
            severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
        elif error.is_worthless:
            severity = Severity.WARNING
        elif error.rating is Rating.BEYOND:
            second = self._confirmed_on.get(observed.runs.comparable)
            again = f" and again on {second}" if second else ""
            severity = Severity.ERROR
            claim += f". The reference was made on {reference.device}{again}"
        return self._evidence.finding(Kind.INACCURATE, severity, observed, claim, **error.figures)
