"""Reruns a device that differs from its peers, and one of them, until a race is ruled out or seen.

The runs of one process share a heap, a thread pool and a hash seed, so they are not independent.
Wherever it can, the evidence is counted in fresh processes: one on each side in every turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from samebits.records import Status
from samebits_daemon.judge import odds
from samebits_daemon.judge.docket import GRADCHECKS, Docket, History, Rerun
from samebits_daemon.judge.peers import Camp, Panel, grouped
from samebits_daemon.model.accusations import PERSISTENT, TRANSIENT, UNSTEADY
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.flags import Flags

_MOST_TURNS = 10
_QUIET_TURNS = 6  # the most, while the accused gives its peers' bits
_PATIENCE = 3  # quiet turns before a hearing that cannot succeed is given up
_REPEATS = 100  # in one rerun, time allowing
_SECONDS = 2.0  # for one case in one rerun
# No race of threads or atomics survives these, whatever the load.
_CALM: Flags = {"deterministic": True, "threads": 1}
_CROWD = 8  # threads, to bring out a race that a quiet node hides


class UnheardError(Exception):
    """Evidence is lacking. It may yet come, if the docket now wants it."""


@dataclass(frozen=True)
class Ruling:
    suspect: bool
    reason: str
    persistence: str = ""
    heard: bool = True  # False if the reruns were cut short


@dataclass(frozen=True)
class _Turn:
    calm: bool
    accused: Observed
    peer: Observed

    @property
    def strayed(self) -> bool:
        return self.accused.runs.digests != self.peer.runs.digests


def rerun(
    docket: Docket,
    about: Observed,
    devices: Sequence[str],
    turn: int,
    flags: Flags,
    long: int = 0,
) -> list[Observed]:
    """A fresh process on each device, with `long` repeats or else the usual number."""
    least = about.runs.count // docket.setting.processes
    repeats = long or max(least, min(_REPEATS, _affordable(docket, about)))
    wanted = [
        Rerun(device, tuple(sorted(flags.items())), turn, bool(long), repeats) for device in devices
    ]
    if missing := [each for each in wanted if each not in docket.reruns]:
        docket.wants.update(missing)
        docket.questioned.add((about.device, about.runs.steady))
        raise UnheardError("it was not rerun" + " enough" * (turn > 0))
    found = [docket.reruns[each] for each in wanted]
    if failed := next((each for each in found if each.status is not Status.OK), None):
        raise UnheardError(f"a rerun on {failed.device} ended as {failed.status}")
    return found


def _affordable(docket: Docket, timed: Observed) -> int:
    seconds = min(_SECONDS, docket.setting.timeout_seconds / 4)
    return int(seconds * timed.runs.count / max(timed.seconds, 1e-6))


class Hearing:
    def __init__(self, panel: Panel, accused: Observed, witnesses: Camp) -> None:
        self._panel, self._accused, self._witnesses = panel, accused, witnesses
        self._docket, self._peer = panel.docket, witnesses[0]
        self._expected = witnesses[0].runs.digests[0]
        self._always_wrong = self._expected not in accused.runs.digests
        self._turns: list[_Turn] = []

    def rule(self) -> Ruling:
        try:
            if not self._accused.runs.steady and (known := self._known_race()):
                return known
            while len(self._turns) < _MOST_TURNS:
                if ruling := self._next_turn():
                    return ruling
        except UnheardError as why:
            return self._unheard(str(why))
        return Ruling(False, f"it strayed too seldom to rule out a race: {self._strays()}")

    def _next_turn(self) -> Ruling | None:
        panel = self._panel
        calm = bool(panel.untuning) or self._erratic
        flags = panel.flags
        if calm:
            # One thread ends a CPU's races even in an op that deterministic mode would refuse.
            # On a card such an op races on under `warn_only`, and so does fused attention.
            flags = {**flags, **panel.untuning, **_CALM, "warn_only": self._on_cpu}
        sides, number = (self._accused.device, self._peer.device), len(self._turns)
        turn = _Turn(calm, *rerun(self._docket, self._accused, sides, number, flags, self._long()))
        self._turns.append(turn)
        answers = {d for each in self._turns if each.calm == calm for d in each.peer.runs.digests}
        if len(answers) > 1 or (not calm and answers != {self._expected}):
            return Ruling(False, f"{self._peer.device} changed its answer too when it was rerun")
        if self._erratic and (known := self._known_race()):
            return known
        return self._if_it_recurs() if calm or self._recurred else self._if_it_does_not()

    @property
    def _recurred(self) -> bool:
        return any(turn.strayed for turn in self._turns)

    @property
    def _erratic(self) -> bool:
        """Whether it goes wrong again, but not always alike. A race on a busy node does that."""
        own = [turn for turn in self._turns if not turn.calm]
        seen = {d for each in (self._accused, *(t.accused for t in own)) for d in each.runs.digests}
        return len(seen) > 1 and any(turn.strayed for turn in own)

    def _known_race(self) -> Ruling | None:
        if where := self._panel.raced_on_a_peer_of(self._accused.device):
            return Ruling(False, f"the case has also raced {where}")
        if History(races=True) not in self._docket.history:
            raise UnheardError("earlier sweeps were not read")
        return None

    def _if_it_recurs(self) -> Ruling | None:
        if self._panel.untuning or self._erratic:
            calm = [turn.strayed for turn in self._turns if turn.calm]
            if not any(calm) and len(calm) >= (_PATIENCE if self._erratic else 1):
                how = "with tuning off" if self._panel.untuning else "with one thread"
                return Ruling(False, f"it agrees with its peers {how} and deterministic=true")
            if sum(calm) < 2:
                return None
        strayed = sum(turn.strayed for turn in self._turns)
        chance = self._framed() / odds.against_a_race(strayed, len(self._turns) - strayed)
        if chance > odds.FALSE_ACCUSATION:
            return None
        return Ruling(True, self._strays(), self._persistence())

    def _if_it_does_not(self) -> Ruling | None:
        if known := self._known_race():
            return known
        turns = len(self._turns)
        if doubt := self._hopeless():
            reason = f"it did not stray again in {self._runs('accused')}, and {doubt}"
            return Ruling(False, reason) if turns >= _PATIENCE else None
        settled = self._framed(quiet=2 * turns) <= odds.FALSE_ACCUSATION and turns >= _PATIENCE
        if self._runs_lacking() or not (settled or turns >= _QUIET_TURNS):
            return None
        if self._on_cpu and self._panel.flags.get("threads") != 1:
            threads = max(_CROWD, int(self._panel.flags.get("threads", 0)))
            crowded = {**self._panel.flags, "threads": threads}
            (peer,) = rerun(self._docket, self._accused, [self._peer.device], turns, crowded)
            if not peer.runs.steady:
                return Ruling(False, f"the case races on {peer.device} with {threads} threads")
        reason = f"it gave its peers' bits in {self._runs('accused')}, {self._peer_kept()}"
        return Ruling(True, reason, TRANSIENT)

    def _hopeless(self) -> str:
        """Why no number of quiet reruns could make it a suspect, or ""."""
        runs = self._accused.runs
        twice = self._always_wrong and self._docket.setting.processes > 1
        # The gradchecks make one forward pass in each process, however many repeats.
        if self._docket.check in GRADCHECKS or not (twice or runs.differed_in_process):
            return "a race can strike a whole process"
        if not twice and not self._on_cpu and not self._panel.flags.get("deterministic"):
            return "without deterministic=true a card's load can bring out a race"
        room = (
            2 * (_QUIET_TURNS - len(self._turns)) * _affordable(self._docket, self._turns[-1].peer)
        )
        if self._runs_lacking() > max(room, 0):
            return f"ruling out a rare race would take {self._runs_lacking():,} runs more"
        return ""

    def _unheard(self, why: str) -> Ruling:
        """Reruns are rationed, so a device that they have convicted needs no more of them."""
        plain = self._accused.runs.steady and not self._panel.untuning
        device, docket = self._accused.device, self._docket
        convicted = device in docket.convicted or docket.accusation(self._accused)
        if convicted and (self._recurred or plain) and not self._panel.raced_on_a_peer_of(device):
            reason = f"{why}, but other reruns have shown the device to be at fault"
            return Ruling(True, reason, self._persistence() if self._recurred else "", heard=False)
        return Ruling(False, why, heard=False)

    def _persistence(self) -> str:
        results = grouped((turn.accused for turn in self._turns), lambda each: each.runs.digests)
        alike = len(results) == 1 and self._turns[0].accused.runs.steady
        return PERSISTENT if alike and not self._erratic else UNSTEADY

    def _framed(self, quiet: int = 0) -> float:
        """The chance that a race alone gave what the sweep saw, and so many quiet processes."""
        processes = self._docket.setting.processes
        strayed = processes if self._always_wrong else 1
        clean = processes * len(self._witnesses)
        # It might have been any of the peers, and either of two answers.
        chance = 2 * len(self._panel.peers) * odds.framing(strayed, processes, clean + quiet)
        return min(chance * odds.framing(processes, processes, clean) ** self._echoes(), 1.0)

    def _echoes(self) -> int:
        """The other configs under which it steadily differs from the same witnesses."""
        if self._panel.untuning or not self._accused.runs.steady:
            return 0
        echoes = 0
        for config, in_config in grouped(self._docket.ok, lambda each: each.config).items():
            runs = {each.device: each.runs for each in in_config}
            own = runs.get(self._accused.device, Runs()).digests
            theirs = {runs.get(each.device, Runs()).digests for each in self._witnesses}
            steady = len(theirs) == 1 and all(len(digests) == 1 for digests in (own, *theirs))
            echoes += config != self._panel.config and steady and own not in theirs
        return echoes

    def _runs_lacking(self) -> int:
        count = self._accused.runs.count
        needed = odds.clean_runs_needed(
            count if self._always_wrong else 1, count, len(self._panel.peers)
        )
        reruns = (side for turn in self._turns for side in (turn.accused, turn.peer))
        return max(needed - sum(each.runs.count for each in (*self._witnesses, *reruns)), 0)

    def _long(self) -> int:
        """The repeats of the next turn, if a quiet one calls for more than the usual, else 0."""
        if all(turn.strayed for turn in self._turns):
            return 0
        last, turns_left = self._turns[-1].peer, max(_QUIET_TURNS - len(self._turns), 1)
        wanted = math.ceil(self._runs_lacking() / (2 * turns_left))
        if self._recurred:  # but seldom: keep the length at which it shows
            wanted = last.runs.count * (1 if self._turns[-1].strayed else 4)
        repeats = min(wanted, _affordable(self._docket, last))
        return repeats if repeats > self._turns[0].peer.runs.count else 0

    @property
    def _on_cpu(self) -> bool:
        return self._docket.setting.devices[self._accused.device].vendor == "cpu"

    def _runs(self, side: str) -> str:
        return f"{sum(getattr(turn, side).runs.count for turn in self._turns):,} further runs"

    def _peer_kept(self) -> str:
        return f"while {self._peer.device} kept its answer in {self._runs('peer')}"

    def _strays(self) -> str:
        strayed, turns = sum(turn.strayed for turn in self._turns), len(self._turns)
        processes = "fresh process" + "es" * (turns > 1)
        calm = " with tuning off" if self._panel.untuning else ""
        if self._erratic:
            calm = ", even with one thread and deterministic=true"
        return f"it differed again in {strayed} of {turns} {processes}{calm}, {self._peer_kept()}"
