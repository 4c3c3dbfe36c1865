"""Finds the devices that disagree with their peers, and clears those that agree again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from samebits.records import Finding, Kind, Severity, Status
from samebits_daemon.judge.evidence import CheckEvidence, History
from samebits_daemon.judge.peers import AgreeingGroup, PeerComparison, peer_comparisons
from samebits_daemon.judge.rounding.rule import score
from samebits_daemon.judge.rounding.scores import Score
from samebits_daemon.judge.suspects.rerun_test import (
    RerunMissingError,
    RerunTest,
    RerunVerdict,
    rerun,
)
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.names import listed
from samebits_daemon.model.suspects import UNSTEADY, SuspectDigests, SuspectFinding, SuspectRecord

_FAULT_LIKE_KINDS = (Kind.NONDETERMINISTIC, Kind.NOT_REENTRANT, Kind.DEVICE_MISMATCH)
_BEFORE_ANY_TEST = -1  # the round number of a rerun outside any rerun test


class SuspectFinder:
    """Runs a rerun test on every device that differs from its peers in one check."""

    def __init__(self, evidence: CheckEvidence) -> None:
        self._evidence = evidence
        self.suspect_findings: list[SuspectFinding] = []
        self.lacks_reruns = False  # whether any rerun test was cut short
        self._remarks: dict[tuple[str, str], str] = {}  # by device and config
        for comparison in peer_comparisons(evidence):
            if comparison.unanimous and evidence.suspect_records:
                comparison = PeerComparison(
                    evidence, [self._retested(each) or each for each in comparison.peers]
                )
            if not comparison.unanimous and not comparison.racy:
                self._compare(comparison)
        self._suspects = {
            (finding.devices[0], finding.config) for finding, _ in self.suspect_findings
        }

    def _compare(self, comparison: PeerComparison) -> None:
        others = (
            comparison.majority()
            or comparison.majority_with_history()
            or self._break_tie(comparison)
        )
        if others is None:
            tie = "No majority and no earlier sweep says which is right, so none is blamed"
            self._remarks |= {(each.device, each.config): tie for each in comparison.peers}
            return
        for candidate in comparison.peers:
            if candidate.runs.digests == others[0].runs.digests:
                continue
            verdict = RerunTest(comparison, candidate, others).rule()
            self.lacks_reruns |= not verdict.complete
            if verdict.suspect:
                self.suspect_findings.append(
                    self._suspect_finding(comparison, candidate, others, verdict)
                )
            else:
                remark = f"The device is not a suspect: {verdict.reason}"
                self._remarks[candidate.device, candidate.config] = remark

    def _break_tie(self, comparison: PeerComparison) -> AgreeingGroup | None:
        """Rerun both sides of a tie. Of two peers, return the only one that repeats its result."""
        if comparison.autotuning_off or History(races=False) not in self._evidence.history:
            return None
        with suppress(RerunMissingError):
            sides = [group[0].device for group in comparison.agreeing_groups[:2]]
            again = rerun(
                self._evidence, comparison.agreeing_groups[1][0], sides, 0, comparison.flags
            )
            pairs = zip(comparison.agreeing_groups, again, strict=False)
            kept = [group for group, later in pairs if later.runs.digests == group[0].runs.digests]
            # With more peers the reruns can still show a race, but they cover only two devices.
            if len(kept) == 1 and len(comparison.peers) == 2:
                return kept[0]
        return None

    def _suspect_finding(
        self,
        comparison: PeerComparison,
        candidate: Observed,
        others: AgreeingGroup,
        verdict: RerunVerdict,
    ) -> SuspectFinding:
        expected, peers = others[0].runs.digests[0], tuple(each.device for each in others)
        gap = peer_gap(self._evidence, candidate, others[0])
        who = f"its peer{'s' * bool(peers[1:])} {listed(peers)}"
        which = (
            "it differs" if expected not in candidate.runs.digests else "some of its runs differ"
        )
        amount = gap.amount() if gap else "in its gradients"
        label = f"The fault is {verdict.persistence}" if verdict.persistence else "It is a suspect"
        finding = self._evidence.finding(
            Kind.SUSPECT_DEVICE,
            Severity.ERROR,
            candidate,
            f"{which} from {who} {amount}, and peers must agree bit for bit. "
            f"{label}: {verdict.reason}",
            peers=peers,
            persistence=verdict.persistence,
            **(gap.figures if gap else {}),
        )
        wrong = tuple(digest for digest in candidate.runs.digests if digest != expected)
        return finding, SuspectDigests(peer_group=comparison.group, expected=expected, wrong=wrong)

    def is_suspect(self, observed: Observed) -> bool:
        return (observed.device, observed.config) in self._suspects

    def rest(self) -> CheckEvidence:
        """Return the evidence without the suspects, and with the races that reruns showed."""
        if not self._suspects and not self._evidence.reruns:
            return self._evidence
        others = [o for o in self._evidence.observations if not self.is_suspect(o)]
        return replace(self._evidence, observations=list(map(self._with_reruns, others)))

    def _with_reruns(self, observed: Observed) -> Observed:
        flags, runs = self._evidence.context.configs[observed.config], observed.runs
        for need, later in self._evidence.reruns.items():
            alike = need.device == observed.device and dict(need.flags) == flags
            if alike and later.status is observed.status is Status.OK:
                runs = runs.then(later.runs)
        changed = runs.digests != observed.runs.digests
        return structs.replace(observed, runs=runs) if changed else observed

    def explained(self, finding: Finding) -> Finding:
        """Add to the message why the device is not a suspect, if it looked like one."""
        remark = self._remarks.get((finding.devices[0], finding.config))
        groups = {self._evidence.context.devices[each].peer_group for each in finding.devices}
        if remark and finding.kind in _FAULT_LIKE_KINDS and len(groups) == 1:
            return replace(finding, message=f"{finding.message} {remark}.")
        return finding

    def cleared(self) -> Iterator[SuspectRecord]:
        for own in self._evidence.ok if self._evidence.suspect_records else ():
            suspect_record = self._evidence.suspect_record(own)
            if suspect_record and not self.is_suspect(own) and self._agrees(own, suspect_record):
                retested = self._retested(own)
                if retested and retested.runs.steady:
                    yield suspect_record

    def _agrees(self, own: Observed, suspect_record: SuspectRecord) -> bool:
        grounds, digests = suspect_record.grounds, own.runs.digests
        if digests == (grounds.expected,):
            return True
        comparison = next(
            (each for each in peer_comparisons(self._evidence) if own in each.peers), None
        )
        if comparison is None or not own.runs.steady or own not in (comparison.majority() or ()):
            return False
        agreeing = {each.device for each in comparison.majority() or ()}
        # The result that made it a suspect is right only if a peer that disagreed now gives it.
        if digests[0] in grounds.wrong:
            agreeing &= set(suspect_record.suspect.finding.peers)
        hardware = self._evidence.context.hardware
        suspects = hardware(each.suspect.device for each in self._evidence.suspect_records)
        return bool(hardware(agreeing) - suspects)

    def _retested(self, own: Observed) -> Observed | None:
        """Add more runs if the device is an unsteady suspect. Return None if that is not possible.

        A sweep's few runs often miss an intermittent fault, and the alert would flap.
        """
        suspect_record = self._evidence.suspect_record(own)
        if suspect_record is None or suspect_record.suspect.finding.persistence != UNSTEADY:
            return own
        flags = self._evidence.context.configs[own.config]
        with suppress(RerunMissingError):
            (later,) = rerun(self._evidence, own, [own.device], _BEFORE_ANY_TEST, flags)
            seconds, runs = own.seconds + later.seconds, own.runs.then(later.runs)
            return structs.replace(own, seconds=seconds, runs=runs)
        return None


def peer_gap(evidence: CheckEvidence, observed: Observed, peer: Observed) -> Score | None:
    """Score its distance from a steady peer. None for the gradchecks, which keep no results."""
    if evidence.check in GRADCHECKS:
        return None
    forms = zip(observed.runs.variants, peer.runs.variants, strict=True)
    series = [(own.results, theirs.results[0]) for own, theirs in forms]
    for results, expected in series or [(observed.runs.kept, peer.runs.digests[0])]:
        if wrong := next((result for result in results if result != expected), None):
            return score(evidence, wrong, expected)
    return None
