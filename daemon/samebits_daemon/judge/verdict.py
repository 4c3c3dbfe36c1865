"""Judges one check of one case, over all its devices and configs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from samebits.records import Finding, Kind, Status, Suspect
from samebits_daemon.judge.evidence import CheckEvidence, NewReference
from samebits_daemon.judge.representatives import representatives
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.judge.rules.accuracy import Accuracy
from samebits_daemon.judge.rules.defects import defects
from samebits_daemon.judge.rules.mismatches import (
    config_mismatches,
    device_mismatches,
    peer_mismatches,
)
from samebits_daemon.judge.rules.repeats import gradient_checks, nondeterministic
from samebits_daemon.judge.rules.variants import variant_mismatches
from samebits_daemon.judge.suspects.finder import SuspectFinder
from samebits_daemon.model.checks import CHECKS, Sort
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.suspects import SuspectFinding

_WORTH_REPRESENTING = 16  # observations


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    # Those of `CheckEvidence.in_short`, with error units where there is an accuracy verdict.
    observations: list[Observed]
    suspect_findings: tuple[SuspectFinding, ...] = ()  # suspect_device findings, with evidence
    cleared: tuple[Suspect, ...] = ()
    lacks_reruns: bool = False  # whether a device differs from its peers, but could not be rerun
    # Each distinct result's error against the reference, with any one observation that gave it.
    scores: tuple[tuple[Observed, Score], ...] = field(default=(), compare=False)


def judge(evidence: CheckEvidence) -> Verdict:
    many = len(evidence.observations) >= _WORTH_REPRESENTING and not evidence.suspect_records
    if many and (few := representatives(evidence)):
        verdict = _in_full(few)
        # Two models of card often round differently. Only that rule then needs all the devices.
        if all(each.kind is Kind.DEVICE_MISMATCH for each in verdict.findings):
            found = device_mismatches(evidence, Accuracy(evidence)) if verdict.findings else ()
            scored = _scored(evidence, verdict.observations)
            return Verdict(list(found), scored, scores=verdict.scores)
    return _in_full(evidence)


def _in_full(evidence: CheckEvidence) -> Verdict:
    finder = SuspectFinder(evidence)
    rest = finder.rest()  # one cause, one finding: a suspect's bits are not compared again
    observations = list(evidence.in_short)
    scores: tuple[tuple[Observed, Score], ...] = ()
    sort = CHECKS[evidence.check].sort
    if sort is Sort.GRADCHECK:
        findings = [*gradient_checks(rest), *peer_mismatches(rest)]
    elif sort is Sort.PAIRS:
        findings = [*nondeterministic(rest), *variant_mismatches(rest), *peer_mismatches(rest)]
    else:
        accuracy = Accuracy(evidence)
        _distrust_reference(evidence, finder, accuracy)
        findings = [*nondeterministic(rest), *accuracy.findings()]
        findings += list(defects(rest, findings))
        if rest.ok[1:]:
            findings += [*device_mismatches(rest, accuracy), *config_mismatches(rest, accuracy)]
        distinct = {each.runs: each for each in reversed(evidence.ok)}.values()
        scores = tuple((each, error) for each in distinct if (error := accuracy.of(each)))
        decided = (pair for pair in scores if pair[1].rating is not Rating.UNDECIDED)
        observations = _scored(evidence, (replace(o, error_units=e.units) for o, e in decided))
    return Verdict(
        [*(finding for finding, _ in finder.suspect_findings), *map(finder.explained, findings)],
        observations,
        tuple(finder.suspect_findings),
        tuple(suspect_record.suspect for suspect_record in finder.cleared()),
        finder.lacks_reruns,
        scores,
    )


def _distrust_reference(evidence: CheckEvidence, finder: SuspectFinder, accuracy: Accuracy) -> None:
    """Asks for a new reference if a suspect device made this one, and other devices fail it."""
    maker = evidence.reference.device if evidence.reference else ""
    peers = next((each.peers for each, _ in finder.suspect_findings if maker in each.devices), ())
    errors = (accuracy.of(each) for each in evidence.ok if not finder.is_suspect(each))
    if peers and any(error and error.rating is not Rating.ROUNDING for error in errors):
        evidence.needs.add(NewReference(peers[0]))


def _scored(evidence: CheckEvidence, examples: Iterable[Observed]) -> list[Observed]:
    """Copies the error units of `examples` to every observation with the same results."""
    units = {each.runs: each.error_units for each in examples if each.error_units is not None}
    ok = Status.OK
    return [
        replace(each, error_units=units[each.runs])
        if each.status is ok and each.runs in units
        else each
        for each in evidence.in_short
    ]
