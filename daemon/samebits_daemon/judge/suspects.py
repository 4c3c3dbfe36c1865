"""Names the devices that their peers contradict, and clears those that agree again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from samebits.records import Finding, Kind, Severity, Status
from samebits_daemon.judge.docket import GRADCHECKS, Docket, History
from samebits_daemon.judge.hearing import Hearing, Ruling, UnheardError, rerun
from samebits_daemon.judge.peers import Camp, Panel, panels
from samebits_daemon.judge.scores import Score
from samebits_daemon.judge.units import score
from samebits_daemon.model.accusations import UNSTEADY, Accusation, Charge, Grounds
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.names import listed

_LIKE_A_FAULT = (Kind.NONDETERMINISTIC, Kind.NOT_REENTRANT, Kind.DEVICE_MISMATCH)
_BEFORE_ANY_HEARING = -1  # as a rerun's turn


class Inquest:
    """Hears every device of a docket that differs from its peers."""

    def __init__(self, docket: Docket) -> None:
        self._docket = docket
        self.charges: list[Charge] = []
        self.unheard = False  # whether any hearing was cut short
        self._remarks: dict[tuple[str, str], str] = {}  # by device and config
        for panel in panels(docket):
            if panel.unanimous and docket.accusations:
                panel = Panel(docket, [self._retested(each) or each for each in panel.peers])
            if not panel.unanimous and not panel.racy:
                self._sit(panel)
        self._suspects = {(finding.devices[0], finding.config) for finding, _ in self.charges}

    def _sit(self, panel: Panel) -> None:
        witnesses = panel.majority() or panel.settled_by_history() or self._break_tie(panel)
        if witnesses is None:
            tie = "No majority and no earlier sweep says which is right, so none is blamed"
            self._remarks |= {(each.device, each.config): tie for each in panel.peers}
            return
        for accused in panel.peers:
            if accused.runs.digests == witnesses[0].runs.digests:
                continue
            ruling = Hearing(panel, accused, witnesses).rule()
            self.unheard |= not ruling.heard
            if ruling.suspect:
                self.charges.append(self._charge(panel, accused, witnesses, ruling))
            else:
                remark = f"The device is not a suspect: {ruling.reason}"
                self._remarks[accused.device, accused.config] = remark

    def _break_tie(self, panel: Panel) -> Camp | None:
        """Of two peers, the one that keeps its answer when the other does not."""
        if panel.untuning or History(races=False) not in self._docket.history:
            return None
        with suppress(UnheardError):
            sides = [camp[0].device for camp in panel.camps[:2]]
            again = rerun(self._docket, panel.camps[1][0], sides, 0, panel.flags)
            pairs = zip(panel.camps, again, strict=False)
            kept = [camp for camp, later in pairs if later.runs.digests == camp[0].runs.digests]
            # Among more peers the reruns can still show a race, but speak for two devices only.
            if len(kept) == 1 and len(panel.peers) == 2:
                return kept[0]
        return None

    def _charge(self, panel: Panel, accused: Observed, witnesses: Camp, ruling: Ruling) -> Charge:
        expected, peers = witnesses[0].runs.digests[0], tuple(each.device for each in witnesses)
        gap = peer_gap(self._docket, accused, witnesses[0])
        who = f"its peer{'s' * bool(peers[1:])} {listed(peers)}"
        which = "it differs" if expected not in accused.runs.digests else "some of its runs differ"
        amount = gap.amount() if gap else "in its gradients"
        label = f"The fault is {ruling.persistence}" if ruling.persistence else "It is a suspect"
        finding = self._docket.finding(
            Kind.SUSPECT_DEVICE,
            Severity.ERROR,
            accused,
            f"{which} from {who} {amount}, and peers must agree bit for bit. "
            f"{label}: {ruling.reason}",
            peers=peers,
            persistence=ruling.persistence,
            **(gap.figures if gap else {}),
        )
        wrong = tuple(digest for digest in accused.runs.digests if digest != expected)
        return finding, Grounds(peer_group=panel.group, expected=expected, wrong=wrong)

    def is_suspect(self, observed: Observed) -> bool:
        return (observed.device, observed.config) in self._suspects

    def rest(self) -> Docket:
        """The docket without the suspects' observations, and with the races that reruns showed."""
        if not self._suspects and not self._docket.reruns:
            return self._docket
        others = [o for o in self._docket.observations if not self.is_suspect(o)]
        return replace(self._docket, observations=list(map(self._with_reruns, others)))

    def _with_reruns(self, observed: Observed) -> Observed:
        flags, runs = self._docket.setting.configs[observed.config], observed.runs
        for want, later in self._docket.reruns.items():
            alike = want.device == observed.device and dict(want.flags) == flags
            if alike and later.status is observed.status is Status.OK:
                runs = runs.then(later.runs)
        changed = runs.digests != observed.runs.digests
        return structs.replace(observed, runs=runs) if changed else observed

    def explained(self, finding: Finding) -> Finding:
        """With the reason why its device is no suspect, if it looked like one."""
        remark = self._remarks.get((finding.devices[0], finding.config))
        groups = {self._docket.setting.devices[each].peer_group for each in finding.devices}
        if remark and finding.kind in _LIKE_A_FAULT and len(groups) == 1:
            return replace(finding, message=f"{finding.message} {remark}.")
        return finding

    def cleared(self) -> Iterator[Accusation]:
        for own in self._docket.ok if self._docket.accusations else ():
            accusation = self._docket.accusation(own)
            if accusation and not self.is_suspect(own) and self._agrees(own, accusation):
                retested = self._retested(own)
                if retested and retested.runs.steady:
                    yield accusation

    def _agrees(self, own: Observed, accusation: Accusation) -> bool:
        grounds, digests = accusation.grounds, own.runs.digests
        if digests == (grounds.expected,):
            return True
        panel = next((each for each in panels(self._docket) if own in each.peers), None)
        if panel is None or not own.runs.steady or own not in (panel.majority() or ()):
            return False
        agreeing = {each.device for each in panel.majority() or ()}
        # The bits that it was accused for are right only if one of its accusers now gives them.
        if digests[0] in grounds.wrong:
            agreeing &= set(accusation.suspect.finding.peers)
        hardware = self._docket.setting.hardware
        accused = hardware(each.suspect.device for each in self._docket.accusations)
        return bool(hardware(agreeing) - accused)

    def _retested(self, own: Observed) -> Observed | None:
        """With more runs, if it stands accused of being unsteady. None if they cannot be had.

        A sweep's few runs often miss a fault that comes and goes, and the alert would flap.
        """
        accusation = self._docket.accusation(own)
        if accusation is None or accusation.suspect.finding.persistence != UNSTEADY:
            return own
        flags = self._docket.setting.configs[own.config]
        with suppress(UnheardError):
            (later,) = rerun(self._docket, own, [own.device], _BEFORE_ANY_HEARING, flags)
            seconds, runs = own.seconds + later.seconds, own.runs.then(later.runs)
            return structs.replace(own, seconds=seconds, runs=runs)
        return None


def peer_gap(docket: Docket, observed: Observed, peer: Observed) -> Score | None:
    """How far it is from a steady peer. None under the gradchecks, which keep no results."""
    if docket.check in GRADCHECKS:
        return None
    forms = zip(observed.runs.variants, peer.runs.variants, strict=True)
    series = [(own.results, theirs.results[0]) for own, theirs in forms]
    for results, expected in series or [(observed.runs.kept, peer.runs.digests[0])]:
        if wrong := next((result for result in results if result != expected), None):
            return score(docket, wrong, expected)
    return None
