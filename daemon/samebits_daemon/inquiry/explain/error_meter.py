"""Measures one case's results in error units, as the sweep did."""

from collections.abc import Sequence
from functools import cached_property

from samebits.records import Check, Status
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.rule import allowing_for_choices, score
from samebits_daemon.judge.rounding.scores import Score, worst
from samebits_daemon.messages import MakeReference, Referenced
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import PAIRED, takes_reference
from samebits_daemon.model.evidence import Observed, Reference, Runs


class ErrorMeter:
    def __init__(self, inquiry: Inquiry, case: Case, check: Check) -> None:
        self._inquiry, self._case, self._check = inquiry, case, check
        self._references = inquiry.references()

    @cached_property
    def reference(self) -> Reference | None:
        if not takes_reference(self._case, self._check):
            return None
        made = self._references.for_all([(self._case, self._check)])
        self._inquiry.raise_if_stopped()
        return made.get((self._case.id, self._check))

    @cached_property
    def _evidence(self) -> CheckEvidence:
        return self._inquiry.evidence(self._case, self._check, self.reference)

    def between(self, ours: Sequence[str], theirs: Sequence[str], *sides: Runs) -> Score:
        """The worst of all pairs."""
        evidence = self._evidence
        (gap,) = self._inquiry.settle(
            self._references,
            [evidence],
            lambda own: worst(score(own, a, b) for a in ours for b in theirs),
        )
        if self._check in PAIRED:
            return gap
        observed = (
            Observed(case="", check=self._check, config="", device="", status=Status.OK, runs=runs)
            for runs in sides
        )
        return allowing_for_choices(evidence, gap, *observed)

    @cached_property
    def _exact(self) -> str:
        """The float64 result. A sweep makes none for a check of pairs, so it is made here."""
        if self._check not in PAIRED:
            return self.reference.digest if self.reference else ""
        task = MakeReference(self._case, self._check)
        ((_, result),) = self._inquiry.dispatcher.prepare(self._inquiry.cpus[0], [task], "")
        return result.answer.digest if isinstance(result.answer, Referenced) else ""

    def error(self, result: str) -> float | None:
        """The largest error over its output's largest value. None if there is no reference."""
        differences = self._inquiry.distances.between(result, self._exact) if self._exact else ()
        errors = (each.max_abs / (each.scale or 1.0) for each in differences if each.size)
        return max(errors, default=None)
