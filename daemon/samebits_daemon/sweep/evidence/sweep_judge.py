"""Passes the recorded observations to the judge, and stores the verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice

from samebits.records import Check, Finding, Status
from samebits_daemon.judge.cohorts import CohortFinder
from samebits_daemon.judge.evidence import CheckEvidence, JudgeContext
from samebits_daemon.judge.summary.errors import ErrorSizes
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.judge.verdict import Verdict, judge
from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.names import listed
from samebits_daemon.model.outcomes import CheckObservations, Outcome
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.sweep.evidence.suspect_tracker import SuspectTracker
from samebits_daemon.sweep.progress import Progress
from samebits_daemon.tensors.blob_store import DamagedTensorError

_UNSAVED_MOST = 20_000
_AT_A_TIME = 500  # observations
_NONE = CheckObservations((), (), (), {})


class SweepJudge:
    def __init__(
        self,
        store: Store,
        progress: Progress,
        references: References,
        distances: Distances,
        totals: SweepTotals,
    ) -> None:
        self._store, self._progress = store, progress
        self._references, self._distances, self._totals = references, distances, totals
        self.suspect_tracker = SuspectTracker(store)  # to be saved together with the finished sweep
        self.errors = ErrorSizes(distances.top_choices)
        self._without_reruns: list[CheckEvidence] = []
        self._findings: list[Finding] = []
        self._outcomes: dict[tuple[str, Check], Mapping[int, Outcome]] = {}  # of unjudged checks
        self._error_units: dict[int, float] = {}
        self._unsaved = 0  # the devices that the findings name
        self._damaged: dict[str, None] = {}

    def run(
        self, context: JudgeContext, made: Mapping[tuple[str, Check], Reference], count: int
    ) -> None:
        self._judge_all(self._evidences(context, made), count, last=False)
        # Checks that got no reruns are judged last, when the other cases have shown the suspects.
        known_suspects = frozenset(self.suspect_tracker.suspects)
        for evidence in self._without_reruns:
            evidence.known_suspects = known_suspects
        if self._without_reruns:
            self._judge_all(self._without_reruns, len(self._without_reruns), last=True)
        self._save()
        self._progress.add(notes=self.suspect_tracker.notes(context.devices))
        if self._damaged:
            problem = (
                f"Results of {listed(list(self._damaged))} were damaged in the store, and were "
                "not judged. The next sweep makes them again."
            )
            self._progress.add(problems=[problem])

    def _evidences(
        self, context: JudgeContext, made: Mapping[tuple[str, Check], Reference]
    ) -> Iterator[CheckEvidence]:
        sweep = self._progress.sweep
        finder = CohortFinder(context.devices.values())
        for case, checks in self._store.evidence.checks_by_case(sweep.id):
            asked = case.asked_for(sweep.request.checks)
            for check in case.checks(sweep.request.checks):
                stored = checks.get(check, _NONE)
                self._outcomes[case.id, check] = stored.outcomes
                cohorts = finder.of(stored) if stored.outcomes else None
                yield CheckEvidence(
                    context=context,
                    case=asked,
                    check=check,
                    observations=stored if cohorts else list(stored),
                    cohorts=cohorts,
                    reference=made.get((case.id, check)),
                    suspect_records=self.suspect_tracker.open_records(case, check),
                )

    def _prepared(self, evidences: Iterable[CheckEvidence]) -> Iterator[CheckEvidence]:
        """Yield the checks in batches, prefetching their distances and reporting progress."""
        rest = iter(evidences)
        for first in rest:
            some = [first, *islice(rest, _AT_A_TIME // (len(first.in_short) or 1))]
            distinct = {each.runs for evidence in some for each in evidence.in_short}
            self._distances.expect(d for runs in distinct for d in (*runs.kept, runs.canonical))
            yield from some
            self._progress.advance(len(some))

    def _judge_all(self, evidences: Iterable[CheckEvidence], count: int, *, last: bool) -> None:
        def each_round(waiting: Iterable[CheckEvidence]) -> Iterator[CheckEvidence]:
            self._progress.begin("judging", len(waiting) if isinstance(waiting, Sized) else count)
            return self._prepared(waiting)

        repeats = self._progress.sweep.request.repeats
        for evidence, verdict in self._references.settle(evidences, _judged, repeats, each_round):
            if verdict is None:
                self._damaged[evidence.case.workload] = None
                self._totals.add(evidence.case, evidence.in_short, (), evidence.cohorts)
                continue
            if verdict.lacks_reruns and not last:
                self.suspect_tracker.note_suspects(verdict)
                self._without_reruns.append(evidence)
                continue
            self.suspect_tracker.add(verdict)
            self._totals.add(
                evidence.case, verdict.observations, verdict.findings, evidence.cohorts
            )
            with suppress(DamagedTensorError):  # its verdict came from stored distances
                self.errors.add(evidence, verdict.scores)
            self._findings += verdict.findings
            outcomes = self._outcomes.pop((evidence.case.id, evidence.check))
            self._error_units |= _error_units(outcomes, verdict)
            self._unsaved += sum(len(each.devices) + len(each.peers) for each in verdict.findings)
            if self._unsaved + len(self._error_units) >= _UNSAVED_MOST:
                self._save()

    def _save(self) -> None:
        self._store.findings.put_findings(self._progress.sweep.id, self._findings)
        self._store.evidence.set_error_units(self._progress.sweep.id, self._error_units)
        self._findings, self._error_units, self._unsaved = [], {}, 0


def _judged(evidence: CheckEvidence) -> Verdict | None:
    """Return the verdict, or None if a result is damaged in the store."""
    try:
        return judge(evidence)
    except DamagedTensorError:
        return None


def _error_units(outcomes: Mapping[int, Outcome], verdict: Verdict) -> dict[int, float]:
    """Return the error units by the numbers of the stored outcomes."""
    units = {o.runs: o.error_units for o in verdict.observations if o.error_units is not None}
    return {
        number: units[each.runs]
        for number, each in outcomes.items()
        if each.status is Status.OK and each.runs in units
    }
