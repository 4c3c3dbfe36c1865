"""Compares two sweeps: what drifted, what is new, what is fixed and what was not compared."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from samebits.records import Check, Diff, Finding, Kind, Sweep
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.baseline.drift import Drift, drift, moved
from samebits_daemon.judge.baseline.environment import Environment
from samebits_daemon.judge.baseline.known_findings import (
    KnownFindings,
    LaterObservations,
    as_reported,
)
from samebits_daemon.judge.baseline.matching import ComparedSweep, SweepMatching
from samebits_daemon.judge.baseline.pairing import Pair, Pairing, Reason, problem
from samebits_daemon.judge.evidence import CheckEvidence, JudgeContext
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import takes_reference
from samebits_daemon.model.evidence import Observed, Reference
from samebits_daemon.model.findings import CaseKey, case_key
from samebits_daemon.model.names import listed
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.tensors.blob_store import DamagedTensorError

_DAMAGED = problem("the bits changed, and a result to measure by is no longer in the store")
_UNMEASURED = Reason(
    "the bits changed, and no floor is stored that tells rounding from a fault: "
    "`run --baseline` measures one",
    broken=True,
)


def later_observations(
    store: Store, side: ComparedSweep, findings: Iterable[Finding]
) -> Iterator[tuple[Finding, LaterObservations]]:
    """Yield each finding whose case this sweep ran, with the sweep's observations of that case."""
    by_case_key: dict[CaseKey, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_case_key[case_key(finding)].append(finding)
    if workloads := {own[0].workload for own in by_case_key.values()}:
        for case, observations in store.evidence.observations_by_case(side.sweep.id, workloads):
            if own := by_case_key.pop(case_key(case), None):
                later_runs = LaterObservations(observations, side.devices)
                yield from ((finding, later_runs) for finding in own)


def _side(store: Store, sweep: Sweep) -> ComparedSweep:
    return ComparedSweep(
        sweep=sweep,
        devices={device.id: device for device in store.sweeps.list_devices(sweep.id)},
        findings=[f for f in store.findings.stored_findings(sweep.id) if f.kind is not Kind.DRIFT],
        read_back=store.baselines.flags_read_back(sweep.id),
        sources={suite.name: suite.digest for suite in store.sweeps.get_plan(sweep.id).suites},
    )


class SweepDiffer:
    """Pairs the digests of two sweeps. Only what differs is measured and kept in memory."""

    def __init__(self, store: Store, before: Sweep, after: Sweep) -> None:
        self._store, self._distances = store, Distances(store)
        self.matching = SweepMatching(_side(store, before), _side(store, after))
        self.pairing = Pairing(self.matching)
        self._environment = Environment(self.matching)
        self._compared = 0
        self._moved: dict[tuple[str, Check], tuple[CheckEvidence, list[Pair]]] = {}
        self.earlier_ids: dict[str, str] = {}  # of the cases that changed, by their later ids
        self.drifted: list[tuple[Case, list[Finding]]] = []  # filled in with `diff`
        later = self.matching.after
        self._context = JudgeContext(
            devices=later.devices,
            configs=later.configs,
            read_back=later.read_back,
            reference_torch="",
            limits=RoundingLimits.asked_by(after.request),
            distance=self._distances.between,
            local=self._distances.local,
        )
        self._pair(before.id, after.id)
        self._recall_races()

    def _pair(self, before: str, after: str) -> None:
        def frozen(case: Case) -> tuple[CaseKey, str, str]:
            return case_key(case), case.inputs, case.upstream

        ours, theirs = (
            set(map(frozen, self._store.cases.get_cases(sweep))) for sweep in (after, before)
        )
        redone = {each for each, _, _ in ours - theirs} & {each for each, _, _ in theirs}
        # The two sweeps mostly list their cases in the same order, so this buffer stays small.
        ahead: dict[tuple[CaseKey, str, str], tuple[Case, list[Observed]]] = {}
        unread = self._store.evidence.observations_by_case(before)

        def read_up_to(wanted: tuple[CaseKey, str, str] | None) -> None:
            while wanted not in ahead and (entry := next(unread, None)):
                if frozen(entry[0]) in ours:
                    ahead[frozen(entry[0])] = entry
                elif case_key(entry[0]) not in redone:
                    self.pairing.only_earlier(*entry)

        for case, later in self._store.evidence.observations_by_case(after):
            if frozen(case) in theirs:
                read_up_to(frozen(case))
            if entry := ahead.pop(frozen(case), None):
                self._take(case, entry[0], self.pairing.pairs(case, entry[1], later))
            else:
                self.pairing.only_later(case, later, other_inputs=case_key(case) in redone)
        read_up_to(None)

    def _take(self, case: Case, earlier: Case, pairs: Sequence[Pair]) -> None:
        self._compared += len(pairs)
        for pair in moved(pairs):
            check = pair.now.check
            if (case.id, check) not in self._moved:
                evidence = CheckEvidence(
                    context=self._context, case=case, check=check, observations=()
                )
                self._moved[case.id, check] = (evidence, [])
                self.earlier_ids[case.id] = earlier.id
            self._moved[case.id, check][1].append(pair)

    def _recall_races(self) -> None:
        cases = list(
            {evidence.case.id: evidence.case for evidence, _ in self._moved.values()}.values()
        )
        raced = self._store.suspects.get_earlier_results(cases, races=True) if cases else {}
        for evidence, pairs in self._moved.values():
            earlier_results = raced.get(evidence.case.id, ())
            for place, pair in enumerate(pairs if earlier_results else ()):
                if not pair.racy and self.matching.raced_before(pair.now, earlier_results):
                    pairs[place] = replace(pair, racy=pair.now)

    @property
    def to_measure(self) -> list[tuple[Case, Check]]:
        """The checks that changed, and that may need the floors of a reference."""
        evidences = (evidence for evidence, _ in self._moved.values())
        return [(e.case, e.check) for e in evidences if takes_reference(e.case, e.check)]

    def use(self, references: Mapping[tuple[str, Check], Reference]) -> None:
        for key, (evidence, _) in self._moved.items():
            evidence.reference = references.get(key)

    def measure(self, references: References) -> None:
        """Gather any evidence that could change a verdict."""
        evidences = [evidence for evidence, _ in self._moved.values()]
        repeats = self.matching.after.sweep.request.repeats
        deque(references.settle(evidences, self._judge, repeats), maxlen=0)

    def _judge(self, evidence: CheckEvidence) -> list[Drift | Reason | None]:
        around = partial(self._environment.around, evidence.case.suite)
        verdicts: list[Drift | Reason | None] = []
        for pair in self._moved[evidence.case.id, evidence.check][1]:
            changes = around(pair.now.config, pair.now.device)
            try:
                verdicts.append(drift(evidence, pair, self.matching.before.sweep.id, changes))
            except DamagedTensorError:
                verdicts.append(_DAMAGED)
        return verdicts

    @cached_property
    def diff(self) -> Diff:
        """The diff, judged on the evidence gathered so far."""
        for evidence, pairs in self._moved.values():
            findings = []
            for pair, verdict in zip(pairs, assess(evidence, self._judge).conclusion, strict=True):
                if isinstance(verdict, Reason):
                    self._compared -= 1
                    self.pairing.skip(verdict, evidence.case, pair.now)
                elif verdict:
                    findings.append(verdict.finding)
                    if verdict.unmeasured:
                        self.pairing.skip(_UNMEASURED, evidence.case, pair.now)
            self.drifted.append((evidence.case, findings))
        self._distances.save()
        changed = [finding for _, findings in self.drifted for finding in findings]
        new, gone = self._new_and_gone()
        return Diff(
            before=self.matching.before.sweep.id,
            after=self.matching.after.sweep.id,
            compared=self._compared,
            changed=tuple(sorted(changed, key=lambda each: -each.severity.rank)),
            new=new,
            gone=gone,
            environment=self._environment.changes(),
            uncompared=tuple(each for _, each in self.pairing.uncompared()),
        )

    def _new_and_gone(self) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        after = self.matching.after
        earlier = list(self.matching.earlier_findings())
        then, now = (
            KnownFindings(
                (as_reported(finding, after.devices) for finding in findings), after.devices
            )
            for findings in (earlier, after.findings)
        )
        lookup = later_observations(self._store, after, (f for f in earlier if not now.mentions(f)))
        gone = {finding.id for finding, later_runs in lookup if later_runs.shows_fixed(finding)}
        return (
            tuple(finding for finding in after.findings if not then.has(finding)),
            tuple(finding for finding in self.matching.before.findings if finding.id in gone),
        )

    def problems(self) -> Iterator[str]:
        """Yield a problem for each part of the sweep that should have been compared and was not."""
        baseline = self.matching.before.sweep.id
        uncompared = list(self.pairing.uncompared())
        for reason, each in uncompared:
            if reason.is_problem:
                yield (
                    f"{listed(each.workloads)} on {listed(each.devices)} could not be compared "
                    f"with baseline {baseline}: {each.reason}."
                )
        if not self._compared:
            why = listed([each.reason for _, each in uncompared], 2)
            yield f"Nothing could be compared with baseline {baseline}: {why}."
