"""Judges one check of one case, over all its devices and configs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from samebits.records import Finding, Status, Suspect
from samebits_daemon.judge.accuracy import Accuracy
from samebits_daemon.judge.defects import defects
from samebits_daemon.judge.delegates import delegated
from samebits_daemon.judge.docket import GRADCHECKS, Docket, NewReference
from samebits_daemon.judge.docket import PAIRED as PAIRED
from samebits_daemon.judge.mismatches import config_mismatches, device_mismatches, peer_mismatches
from samebits_daemon.judge.repeats import gradient_checks, nondeterministic
from samebits_daemon.judge.scores import Standing
from samebits_daemon.judge.suspects import Inquest
from samebits_daemon.judge.variants import variant_mismatches
from samebits_daemon.model.accusations import Charge
from samebits_daemon.model.evidence import Observed

_WORTH_DELEGATING = 16  # observations


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    observations: list[Observed]  # with their error units, where there is an accuracy verdict
    charges: tuple[Charge, ...] = ()  # the suspect_device findings again, with their grounds
    cleared: tuple[Suspect, ...] = ()
    unheard: bool = False  # whether a device differs from its peers, and lacked the reruns


def judge(docket: Docket) -> Verdict:
    many = len(docket.observations) >= _WORTH_DELEGATING and not docket.accusations
    if many and (few := delegated(docket)) and not (verdict := _in_full(few)).findings:
        return Verdict([], _scored(docket, verdict.observations))
    return _in_full(docket)


def _in_full(docket: Docket) -> Verdict:
    inquest = Inquest(docket)
    rest = inquest.rest()  # one cause, one finding: a suspect's bits are not compared again
    observations = list(docket.observations)
    if docket.check in GRADCHECKS:
        findings = [*gradient_checks(rest), *peer_mismatches(rest)]
    elif docket.check in PAIRED:
        findings = [*nondeterministic(rest), *variant_mismatches(rest), *peer_mismatches(rest)]
    else:
        accuracy = Accuracy(docket)
        _distrust_reference(docket, inquest, accuracy)
        findings = [*nondeterministic(rest), *accuracy.findings()]
        findings += list(defects(rest, findings))
        if rest.ok[1:]:
            findings += [*device_mismatches(rest, accuracy), *config_mismatches(rest, accuracy)]
        observations = _scored(docket, _each_result_scored(docket, accuracy))
    return Verdict(
        [*(finding for finding, _ in inquest.charges), *map(inquest.explained, findings)],
        observations,
        tuple(inquest.charges),
        tuple(accusation.suspect for accusation in inquest.cleared()),
        inquest.unheard,
    )


def _distrust_reference(docket: Docket, inquest: Inquest, accuracy: Accuracy) -> None:
    """A reference that a suspect made must not count against the others."""
    maker = docket.reference.device if docket.reference else ""
    peers = next((each.peers for each, _ in inquest.charges if maker in each.devices), ())
    errors = (accuracy.of(each) for each in docket.ok if not inquest.is_suspect(each))
    if peers and any(error and error.standing is not Standing.ROUNDING for error in errors):
        docket.wants.add(NewReference(peers[0]))


def _each_result_scored(docket: Docket, accuracy: Accuracy) -> Iterator[Observed]:
    for observed in {each.runs: each for each in docket.ok}.values():
        if (error := accuracy.of(observed)) and error.standing is not Standing.UNDECIDED:
            yield replace(observed, error_units=error.units)


def _scored(docket: Docket, examples: Iterable[Observed]) -> list[Observed]:
    """Equal runs are equally accurate."""
    units = {each.runs: each.error_units for each in examples if each.error_units is not None}
    ok = Status.OK
    return [
        replace(each, error_units=units[each.runs])
        if each.status is ok and each.runs in units
        else each
        for each in docket.observations
    ]
