"""Explains runs that differ: `nondeterministic`, `not_reentrant`, or a suspect that varies."""

from collections import Counter
from collections.abc import Sequence

from samebits.records import Fix, Kind
from samebits_daemon import messages as m
from samebits_daemon.inquiry.explain import first_op
from samebits_daemon.inquiry.explain.confidence import WANTED, all_equal, differing, runs_needed
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.replay import FindingReplay, in_processes
from samebits_daemon.messages.explain import CountResults, Symptom, TraceNames, TraceRuns
from samebits_daemon.model.flags.cures import Cause, Cure
from samebits_daemon.model.flags.values import Flags

_ENOUGH = 10  # this many differing runs are enough to tell how often a race shows
_SECONDS = 3.0  # for each process's runs, beyond the first few
_RUNS = 5000  # the most runs in each process
_CLEAN = 25  # the fewest runs of a fix in each process, since races come in bursts
_FEW = 3
_LEAST_PROCESSES, _MOST_PROCESSES = 2, 6
_UNFILLED = {"deterministic": True, "fill_uninitialized_memory": False}


class RaceReplay(FindingReplay):
    symptom = Symptom.VARIES

    def trace_task(self) -> TraceRuns:
        return TraceRuns(
            self.case, self.check, variant=self.finding.variant, most=_RUNS, seconds=self._seconds
        )

    def establish(self) -> bool:
        base, request, tracing = self.bases[0], self.inquiry.sweep.request, self.trace_task()
        # Make at least as many runs as the sweep needed to see the race.
        least = min(request.repeats, max(_FEW, self.finding.runs))
        for process in range(max(_MOST_PROCESSES, request.processes)):
            tasks: list[m.Task] = [self._count(least, max(_RUNS, least), _ENOUGH)]
            tasks += [self.timing] if process < _LEAST_PROCESSES else []
            tasks += [] if process else [TraceNames(self.case, self.check)]
            tasks += [] if len({trace.result for trace in base.traces}) > 1 else [tracing]
            self.trials.run(base, tasks)
            if base.failure:
                return False
            if base.processes >= _LEAST_PROCESSES and self._is_known():
                break
        results = base.results
        runs = in_processes(results.total(), base.processes)
        if not self._within_processes and len(results) > 1:
            self.seen = f"{runs} gave {len(results)} results: each process kept to one."
        else:
            self.seen = f"{differing(results):,} of {runs} differed from the most common result."
        return len(results) > 1

    @property
    def _seconds(self) -> float:
        return min(_SECONDS, self.inquiry.sweep.request.timeout_seconds / 4)

    @property
    def _within_processes(self) -> bool:
        return any(map(differing, self.bases[0].counts))

    def _is_known(self) -> bool:
        results = self._samples(self.bases[0])
        return differing(results) >= (_ENOUGH if self._within_processes else _FEW)

    def _samples(self, trial: FlagTrial) -> Counter[str]:
        """Counts the results. If they differ only between processes, each process counts once."""
        if self._within_processes:
            return trial.results
        return Counter(digest for counts in trial.counts for digest in counts)

    def _count(self, least: int, most: int, enough: int) -> CountResults:
        return CountResults(
            self.case,
            self.check,
            variant=self.finding.variant,
            least=max(least, 2),
            most=most,
            seconds=self._seconds,
            enough=enough,
        )

    def _run_more(self, trial: FlagTrial) -> None:
        needed = runs_needed(self.bases[0].results, 2 * _RUNS) if self._within_processes else 0
        tasks: list[m.Task] = [self._count(_FEW, max(_CLEAN, needed), 1)]
        tasks += [self.timing] if trial.processes < _LEAST_PROCESSES else []
        self.trials.run(trial, tasks)

    def is_gone(self, flags: Flags) -> bool:
        (trial,) = self.under(flags)
        if not trial.processes:
            self._run_more(trial)
        return not trial.failure and len(trial.results) == 1

    def confirm(self, flags: Flags) -> Fix | None:
        (trial,) = self.under(flags)
        while self.is_gone(flags):
            confidence = all_equal(self._samples(self.bases[0]), self._samples(trial))
            sure = trial.processes >= _LEAST_PROCESSES and confidence >= WANTED
            if sure or trial.processes >= _MOST_PROCESSES:
                return self.fix(flags, trial.results.total(), confidence)
            self._run_more(trial)
        return None

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        if not (base := sides[0]).traces and not base.untraced:
            self.trials.run(base, [self.trace_task()])
        if not base.traces:
            return first_op.no_first_op(base.untraced)
        first = base.traces[0]
        other = next((trace for trace in base.traces if trace.result != first.result), first)
        return first_op.between(first, other, ("one run", "another"))

    def cause_if_cured(self, cure: Cure) -> Cause | None:
        return cure.unsteady

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        if self.finding.kind is Kind.SUSPECT_DEVICE:
            return Cause.HARDWARE
        cured_by = [fix.flags for fix in fixes]
        if {"deterministic": True} in cured_by and {"threads": 1} not in cured_by:
            self.inquiry.say("trying deterministic=true with memory left uninitialised")
            if not self.is_gone(_UNFILLED) and not self.failure(_UNFILLED):
                self.notes.append(
                    "deterministic=true helps only because it fills new memory: with "
                    "fill_uninitialized_memory=false the runs differ again. The read remains."
                )
                return Cause.UNINITIALISED_MEMORY
        return self.cause_from(fixes) or trace_result.cause
