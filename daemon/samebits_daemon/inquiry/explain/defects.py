"""Explains a defect that the trial run found. Its op is known already, and no flag cures it."""

from collections.abc import Sequence
from dataclasses import replace

from samebits.records import Check, FirstOp, Fix
from samebits_daemon.inquiry.explain.first_op import TraceResult, no_first_op
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.replay import FindingReplay
from samebits_daemon.messages import TrialRun, TrialRunDone
from samebits_daemon.model.cases import Defect, DefectKind
from samebits_daemon.model.flags.cures import Cause, Cure
from samebits_daemon.model.flags.values import Flags

_ADVICE = {
    DefectKind.NAN: "Look for an overflow, a row that is masked throughout, or a `where` over NaN.",
    DefectKind.UNINITIALISED_MEMORY: "Initialise that tensor, or make it with torch.zeros.",
    DefectKind.RANDOM_NUMBERS: "Functional dropout and dropout_p ignore eval(): use self.training.",
    DefectKind.CHANGED_STATE: "Reset it between calls, or make it once, in its full size.",
}


class DefectReplay(FindingReplay):
    _defect: Defect

    def establish(self) -> bool:
        task = TrialRun(self.case.untried())
        ((_, result),) = self.inquiry.dispatcher.prepare(self.inquiry.cpus[0], [task], "")
        self.inquiry.raise_if_stopped()
        if not isinstance(result.answer, TrialRunDone):
            self.seen = f"The case does not run now ({result.status}: {result.reason})."
            return False
        found = replace(self.case, traits=result.answer.traits).defects(self.check)
        found = [each for each in found if each.finding_kind is self.finding.kind]
        if not found:
            self.seen = "A trial run on a CPU was sound."
            return False
        self._defect = found[0]
        self.seen = f"In a trial run on a CPU, {'; '.join(map(str, found))}."
        self.notes += [_ADVICE[each.kind] for each in found]
        return True

    def is_gone(self, flags: Flags) -> bool:
        return False

    def confirm(self, flags: Flags) -> Fix | None:
        return None

    def cause_if_cured(self, cure: Cure) -> Cause | None:
        return None

    def trace(self, sides: Sequence[FlagTrial]) -> TraceResult:
        if self._defect.kind is not DefectKind.NAN:
            return no_first_op("every op is right on the values that it is given")
        return TraceResult(
            FirstOp(
                backward=self._defect.check is Check.BACKWARD and not self._defect.source,
                name=self._defect.op,
                position=self._defect.position,
                source=self._defect.source,
            )
        )

    def cause(self, fixes: Sequence[Fix], trace_result: TraceResult) -> Cause | None:
        return Cause(self._defect.kind.value)
