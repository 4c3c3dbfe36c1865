"""Updates the stored suspects from a sweep's verdicts."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from samebits.records import Check, Suspect
from samebits_daemon.judge.verdict import Verdict
from samebits_daemon.model.cases import Case
from samebits_daemon.model.findings import CaseKey, case_key
from samebits_daemon.model.names import listed
from samebits_daemon.model.suspects import SuspectFinding, SuspectRecord
from samebits_daemon.store import Store


class SuspectTracker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._before = store.suspects.list_suspect_records()
        # Keyed by name, like a finding's id, because a case's id changes with any edit of its file.
        self._by_check: dict[tuple[CaseKey, Check], list[SuspectRecord]] = defaultdict(list)
        for each in self._before:
            one = each.suspect.finding
            self._by_check[case_key(one), one.check].append(each)
        self._suspect_findings: list[SuspectFinding] = []
        self._cleared: list[Suspect] = []
        self.suspects: set[str] = set()  # the suspects found in this sweep so far

    def open_records(self, case: Case, check: Check) -> list[SuspectRecord]:
        return self._by_check.get((case_key(case), check), [])

    def note_suspects(self, verdict: Verdict) -> None:
        """Note the suspects of a verdict that may not be final yet."""
        self.suspects.update(finding.devices[0] for finding, _ in verdict.suspect_findings)

    def add(self, verdict: Verdict) -> None:
        self.note_suspects(verdict)
        self._suspect_findings += verdict.suspect_findings
        self._cleared += verdict.cleared

    def save(self, sweep_id: str) -> None:
        if self._suspect_findings or self._cleared:
            self._store.suspects.record_suspects(sweep_id, self._suspect_findings, self._cleared)

    def notes(self, swept: Collection[str]) -> Iterator[str]:
        """Yield notes on earlier suspects that no finding of this sweep names."""
        before = {each.suspect.device for each in self._before if each.suspect.device in swept}
        cleared = {each.finding.id for each in self._cleared}
        still = {a.suspect.device for a in self._before if a.suspect.finding.id not in cleared}
        if free := sorted(before - still - self.suspects):
            yield f"No longer suspect: {listed(free)}."
        if held := sorted((before & still) - self.suspects):
            yield f"Still suspect from an earlier sweep: {listed(held)}. See `samebits suspects`."
