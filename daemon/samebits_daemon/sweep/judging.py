"""Puts the recorded observations before the judge, and records the verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice

from samebits.records import Check, Finding
from samebits_daemon.judge.docket import Docket, Setting
from samebits_daemon.judge.tally import Tally
from samebits_daemon.judge.verdict import Verdict, judge
from samebits_daemon.model.evidence import Observed, Reference
from samebits_daemon.model.names import listed
from samebits_daemon.store import Store
from samebits_daemon.sweep.accusing import Accusing
from samebits_daemon.sweep.distances import Distances
from samebits_daemon.sweep.progress import Progress
from samebits_daemon.sweep.references import References
from samebits_daemon.tensors.shelf import DamagedTensorError

_UNSAVED_MOST = 20_000
_AT_A_TIME = 500  # observations


class Judging:
    def __init__(
        self,
        store: Store,
        progress: Progress,
        references: References,
        distances: Distances,
        tally: Tally,
    ) -> None:
        self._store, self._progress = store, progress
        self._references, self._distances, self._tally = references, distances, tally
        self.accusing = Accusing(store)  # to be saved together with the finished sweep
        self._unheard: list[Docket] = []
        self._findings: list[Finding] = []
        self._scored: list[list[Observed]] = []
        self._unsaved = 0
        self._damaged: dict[str, None] = {}

    def run(
        self, setting: Setting, made: Mapping[tuple[str, Check], Reference], count: int
    ) -> None:
        self._close(self._dockets(setting, made), count, last=False)
        # What got no reruns is judged last, by what the other cases showed of its devices.
        convicted = frozenset(self.accusing.accused)
        for docket in self._unheard:
            docket.convicted = convicted
        if self._unheard:
            self._close(self._unheard, len(self._unheard), last=True)
        self._save()
        self._progress.add(notes=self.accusing.notes(setting.devices))
        if self._damaged:
            problem = (
                f"Results of {listed(list(self._damaged))} were damaged in the store, and were "
                "not judged. The next sweep makes them again."
            )
            self._progress.add(problems=[problem])

    def _dockets(
        self, setting: Setting, made: Mapping[tuple[str, Check], Reference]
    ) -> Iterator[Docket]:
        sweep = self._progress.sweep
        for case, observations in self._store.observations_by_case(sweep.id, scored=False):
            for check in case.checks(sweep.request.checks):
                yield Docket(
                    setting=setting,
                    case=case.asked_for(sweep.request.checks),
                    check=check,
                    observations=[each for each in observations if each.check is check],
                    reference=made.get((case.id, check)),
                    accusations=self.accusing.standing(case, check),
                )

    def _prepared(self, dockets: Iterable[Docket]) -> Iterator[Docket]:
        """With their distances read ahead, and counted as steps, some at a time."""
        rest = iter(dockets)
        for first in rest:
            some = [first, *islice(rest, _AT_A_TIME // (len(first.observations) or 1))]
            distinct = {each.runs for docket in some for each in docket.observations}
            self._distances.expect(d for runs in distinct for d in (*runs.kept, runs.canonical))
            yield from some
            self._progress.advance(len(some))

    def _close(self, dockets: Iterable[Docket], count: int, *, last: bool) -> None:
        def each_round(waiting: Iterable[Docket]) -> Iterator[Docket]:
            self._progress.begin("judging", len(waiting) if isinstance(waiting, Sized) else count)
            return self._prepared(waiting)

        repeats = self._progress.sweep.request.repeats
        for docket, verdict in self._references.settle(dockets, _judged, repeats, each_round):
            if verdict is None:
                self._damaged[docket.case.workload] = None
                self._tally.add(docket.case, docket.observations)
                continue
            if verdict.unheard and not last:
                self.accusing.convict(verdict)
                self._unheard.append(docket)
                continue
            self.accusing.add(verdict)
            self._tally.add(docket.case, verdict.observations, verdict.findings)
            self._findings += verdict.findings
            self._scored.append(verdict.observations)
            self._unsaved += len(verdict.findings) + len(verdict.observations)
            if self._unsaved >= _UNSAVED_MOST:
                self._save()

    def _save(self) -> None:
        self._store.put_findings(self._progress.sweep.id, self._findings)
        self._store.set_error_units(self._progress.sweep.id, self._scored)
        self._findings, self._scored, self._unsaved = [], [], 0


def _judged(docket: Docket) -> Verdict | None:
    """None if a result is damaged in the store."""
    try:
        return judge(docket)
    except DamagedTensorError:
        return None
