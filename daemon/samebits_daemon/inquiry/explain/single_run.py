"""Explains the findings that a single run shows, such as `inaccurate` and `gradcheck_failed`."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from samebits.records import Fix
from samebits_daemon import messages as m
from samebits_daemon.inquiry.explain import first_op
from samebits_daemon.inquiry.explain.confidence import WANTED, all_clean
from samebits_daemon.inquiry.explain.error_meter import ErrorMeter
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.replay import FindingReplay
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.messages.explain import (
    TraceErrors,
    TraceGradient,
    TraceNames,
    TraceRuns,
    TraceWidened,
)
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.flags.cures import Cause, Cure
from samebits_daemon.model.flags.values import Flags, spell_flags
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.model.traces import Trace

_REPEATS = 3
_LEAST_PROCESSES, _MOST_PROCESSES = 2, 5


class SingleRunReplay(FindingReplay):
    each_run_counts = True  # whether the finding is looked for in every run, or once in a process

    @cached_property
    def scale(self) -> ErrorMeter:
        return ErrorMeter(self.inquiry, self.inquiry.case_of(self.finding), self.check)

    @abstractmethod
    def shows(self, sides: Sequence[Runs]) -> bool:
        """Whether the finding shows in these runs. There is one entry for each of `bases`."""

    @abstractmethod
    def look(self, sides: Sequence[Runs]) -> bool:
        """Like `shows`, for the first runs. It also sets `seen`."""

    def tracing(self) -> Sequence[m.Task]:
        return ()

    def traces(self, sides: Sequence[FlagTrial]) -> list[Trace]:
        """One for each side that can be traced."""
        for side in sides:
            if not (side.traces or side.untraced):
                self.trials.run(side, self.tracing())
        return [side.traces[0] for side in sides if side.traces]

    def ask_while_observing(self, trial: FlagTrial, task: m.Task) -> m.Result:
        """A fix is confirmed against two processes without it, and this is the second."""
        observe = m.Observe(self.case, self.check, _REPEATS, first=True)
        return self.trials.run(trial, [observe, self.timing, task])[-1]

    def establish(self) -> bool:
        tracing = () if any(base.flags.get("compile") for base in self.bases) else self.tracing()
        for base in self.bases:
            self._observe(base, 1, TraceNames(self.case, self.check), *tracing)
        return not self.failure({}) and self.look([base.runs for base in self.bases])

    def _observe(self, trial: FlagTrial, processes: int, *more: m.Task) -> None:
        while trial.processes < processes and not trial.failure:
            tasks: list[m.Task] = [m.Observe(self.case, self.check, _REPEATS, first=True)]
            tasks += [self.timing] if trial.processes < _LEAST_PROCESSES else []
            self.trials.run(trial, [*tasks, *more])

    def is_gone(self, flags: Flags, processes: int = 1) -> bool:
        trials = self.under(flags)
        for trial in trials:
            self._observe(trial, processes)
            if trial.failure:
                return False
        return not self.shows([trial.runs for trial in trials])

    def confirm(self, flags: Flags) -> Fix | None:
        for processes in range(_LEAST_PROCESSES, _MOST_PROCESSES + 1):
            if not self.is_gone(flags, processes):
                return None
            for base in self.bases:
                self._observe(base, processes)
            before = [self.shows(sides) for sides in zip(*(b.observed for b in self.bases))]  # noqa: B905
            # Runs that vary are judged by the worst of them, so each process counts only once.
            steady = self.each_run_counts and all(base.runs.steady for base in self.bases)
            each = _REPEATS if steady else 1
            confidence = all_clean(each * sum(before), each * before.count(False), each * processes)
            if confidence >= WANTED:
                break
        return self.fix(flags, processes * _REPEATS, confidence)

    def cause_if_cured(self, cure: Cure) -> Cause | None:
        return cure.steady

    def trace_against(self, fix: Fix) -> first_op.TraceResult | None:
        """Compares a trace with one under a fix, for a finding that has no other side to trace."""
        base, (fixed,) = self.bases[0], self.under(fix.flags)
        if base.flags.get("compile"):
            return None
        self.trials.run(fixed, [self.trace_task()])
        if not base.traces or not fixed.traces:
            return first_op.no_first_op(base.untraced or fixed.untraced)
        flags = spell_flags(fix.flags)
        trace_result = first_op.between(
            base.traces[0], fixed.traces[0], (self.finding.config, flags)
        )
        if trace_result.first_op is None:
            return trace_result
        note = f"The first op is the first whose output {flags} changes. {trace_result.note}"
        return first_op.TraceResult(trace_result.first_op, note.strip(), trace_result.cause)


class InaccuracyReplay(SingleRunReplay):
    def establish(self) -> bool:
        reference = self.scale.reference
        if reference is None or not reference.digest:
            why = f" ({reference.reason})" if reference else ""
            self.seen = f"It has no float64 reference{why}, and no flag can give it one."
            return False
        return super().establish()

    def _error(self, runs: Runs) -> Score:
        assert self.scale.reference is not None
        return self.scale.between(runs.comparable, [self.scale.reference.digest], runs)

    def shows(self, sides: Sequence[Runs]) -> bool:
        return self._error(sides[0]).rating is not Rating.ROUNDING

    def look(self, sides: Sequence[Runs]) -> bool:
        error = self._error(sides[0])
        assert self.scale.reference is not None
        dtype, self.output = self.scale.reference.dtype, error.difference.output
        self.seen = f"It differs from {dtype} {error.amount()}: {error.against_limit()}."
        return self.shows(sides)

    def tracing(self) -> Sequence[m.Task]:
        limits = RoundingLimits.asked_by(self.inquiry.sweep.request)
        return [TraceErrors(self.case, self.check, limits)]

    def trace_task(self) -> TraceRuns:
        return TraceRuns(self.case, self.check, canonical=True)

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        """If every op is accurate, the workload may run other ops than it does in float64."""
        traces = self.traces(sides)
        if traces and (audited := first_op.audited(traces[0])).first_op:
            return audited
        task = TraceWidened(self.case, self.check, **self.locating())
        cause = Cause.FORM if self.case.declares_reference else Cause.DTYPE
        return first_op.located(self.trials.ask(sides[0], task), cause)

    def trace_fix(self, fix: Fix) -> first_op.TraceResult | None:
        return self.trace_against(fix)

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        return self.cause_from(fixes) or trace_result.cause


class GradcheckReplay(SingleRunReplay):
    each_run_counts = False

    def shows(self, sides: Sequence[Runs]) -> bool:
        return sides[0].disagreement is not None

    def look(self, sides: Sequence[Runs]) -> bool:
        self.seen = "The gradient and finite differences agree."
        if wrong := sides[0].disagreement:
            self.seen = (
                f"In {wrong.input} the gradient gives {wrong.analytical:.6g}, "
                f"and finite differences give {wrong.numerical:.6g}."
            )
        return self.shows(sides)

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        wrong = self.bases[0].runs.disagreement
        assert wrong is not None
        task = TraceGradient(self.case, self.check, wrong.input)
        return first_op.located(self.trials.ask(sides[0], task))

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        return self.cause_from(fixes) or Cause.WRONG_GRADIENT
