"""Reruns a device that differs from its peers, and one peer, until a race is seen or ruled out.

The runs of one process share a heap, a thread pool and a hash seed, so they are not independent.
The test therefore counts fresh processes where it can: one on each device in every round. A round
is quiet if the candidate agrees with the peer in it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from samebits.records import Status
from samebits_daemon.judge.evidence import CheckEvidence, History, Rerun
from samebits_daemon.judge.peers import AgreeingGroup, PeerComparison, grouped
from samebits_daemon.judge.suspects import odds
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.suspects import PERSISTENT, TRANSIENT, UNSTEADY

_MAX_ROUNDS = 10
_MAX_QUIET_ROUNDS = 6  # the most rounds while the candidate agrees with its peers
_MIN_QUIET_ROUNDS = 3  # quiet rounds before a test that cannot succeed is given up
_REPEATS = 100  # in one rerun, time allowing
_SECONDS = 2.0  # for one case in one rerun
# These flags stop every race of threads or atomics, whatever the load.
_RACE_FREE: Flags = {"deterministic": True, "threads": 1}
_MANY_THREADS = 8  # brings out a race that an idle node hides


class RerunMissingError(Exception):
    """A rerun or the history is missing. If it was added to `needs`, it may still come."""


@dataclass(frozen=True)
class RerunVerdict:
    suspect: bool
    reason: str
    persistence: str = ""
    complete: bool = True  # False if the reruns were cut short


@dataclass(frozen=True)
class _RerunRound:
    race_free: bool
    candidate: Observed
    peer: Observed

    @property
    def differed(self) -> bool:
        return self.candidate.runs.digests != self.peer.runs.digests


def rerun(
    evidence: CheckEvidence,
    about: Observed,
    devices: Sequence[str],
    round_number: int,
    flags: Flags,
    long: int = 0,
) -> list[Observed]:
    """Return one rerun for each device, with `long` repeats or else the usual number.

    Raises RerunMissingError, after asking for the reruns that have not been made yet.
    """
    least = (about.runs.count - about.runs.soaked) // evidence.context.processes
    repeats = long or max(least, min(_REPEATS, _repeats_that_fit(evidence, about)))
    wanted = [
        Rerun(device, tuple(sorted(flags.items())), round_number, bool(long), repeats)
        for device in devices
    ]
    if missing := [each for each in wanted if each not in evidence.reruns]:
        evidence.needs.update(missing)
        evidence.rerun_for.add((about.device, about.runs.steady))
        raise RerunMissingError("it was not rerun" + " enough" * (round_number > 0))
    found = [evidence.reruns[each] for each in wanted]
    if failed := next((each for each in found if each.status is not Status.OK), None):
        raise RerunMissingError(f"a rerun on {failed.device} ended as {failed.status}")
    return found


def _repeats_that_fit(evidence: CheckEvidence, timed: Observed) -> int:
    seconds = min(_SECONDS, evidence.context.timeout_seconds / 4)
    return int(seconds * timed.runs.count / max(timed.seconds, 1e-6))


class RerunTest:
    def __init__(
        self, comparison: PeerComparison, candidate: Observed, others: AgreeingGroup
    ) -> None:
        self._comparison, self._candidate, self._others = comparison, candidate, others
        self._evidence, self._peer = comparison.evidence, others[0]
        self._expected = others[0].runs.digests[0]
        self._always_wrong = self._expected not in candidate.runs.digests
        self._rounds: list[_RerunRound] = []

    def rule(self) -> RerunVerdict:
        try:
            if not self._candidate.runs.steady and (known := self._known_race()):
                return known
            while len(self._rounds) < _MAX_ROUNDS:
                if verdict := self._next_round():
                    return verdict
        except RerunMissingError as why:
            return self._without_reruns(str(why))
        return RerunVerdict(
            False, f"it strayed too seldom to rule out a race: {self._describe_differences()}"
        )

    def _next_round(self) -> RerunVerdict | None:
        comparison = self._comparison
        race_free = bool(comparison.autotuning_off) or self._erratic
        flags = comparison.flags
        if race_free:
            # One thread stops a CPU's races even in an op that deterministic mode would refuse. On
            # a card such an op still races under `warn_only`, and so does fused attention.
            flags = {**flags, **comparison.autotuning_off, **_RACE_FREE, "warn_only": self._on_cpu}
        sides, number = (self._candidate.device, self._peer.device), len(self._rounds)
        latest = _RerunRound(
            race_free, *rerun(self._evidence, self._candidate, sides, number, flags, self._long())
        )
        self._rounds.append(latest)
        answers = {
            d
            for each in self._rounds
            if each.race_free == race_free
            for d in each.peer.runs.digests
        }
        if len(answers) > 1 or (not race_free and answers != {self._expected}):
            return RerunVerdict(
                False, f"{self._peer.device} changed its answer too when it was rerun"
            )
        if self._erratic and (known := self._known_race()):
            return known
        return self._if_it_recurs() if race_free or self._recurred else self._if_it_does_not()

    @property
    def _recurred(self) -> bool:
        return any(each.differed for each in self._rounds)

    @property
    def _erratic(self) -> bool:
        """Whether it differs again, but not always alike. A race on a busy node does that too."""
        own = [each for each in self._rounds if not each.race_free]
        seen = {
            d for each in (self._candidate, *(t.candidate for t in own)) for d in each.runs.digests
        }
        return len(seen) > 1 and any(each.differed for each in own)

    def _known_race(self) -> RerunVerdict | None:
        if where := self._comparison.raced_on_a_peer_of(self._candidate.device):
            return RerunVerdict(False, f"the case has also raced {where}")
        if History(races=True) not in self._evidence.history:
            raise RerunMissingError("earlier sweeps were not read")
        return None

    def _if_it_recurs(self) -> RerunVerdict | None:
        if self._comparison.autotuning_off or self._erratic:
            race_free = [each.differed for each in self._rounds if each.race_free]
            if not any(race_free) and len(race_free) >= (_MIN_QUIET_ROUNDS if self._erratic else 1):
                how = "with tuning off" if self._comparison.autotuning_off else "with one thread"
                return RerunVerdict(False, f"it agrees with its peers {how} and deterministic=true")
            if sum(race_free) < 2:
                return None
        differed = sum(each.differed for each in self._rounds)
        chance = self._chance_of_a_race() / odds.against_a_race(
            differed, len(self._rounds) - differed
        )
        if chance > odds.FALSE_POSITIVE_RATE:
            return None
        return RerunVerdict(True, self._describe_differences(), self._persistence())

    def _if_it_does_not(self) -> RerunVerdict | None:
        if known := self._known_race():
            return known
        rounds = len(self._rounds)
        if doubt := self._why_undecidable():
            reason = f"it did not stray again in {self._runs('candidate')}, and {doubt}"
            return RerunVerdict(False, reason) if rounds >= _MIN_QUIET_ROUNDS else None
        settled = (
            self._chance_of_a_race(quiet=2 * rounds) <= odds.FALSE_POSITIVE_RATE
            and rounds >= _MIN_QUIET_ROUNDS
        )
        if self._runs_lacking() or not (settled or rounds >= _MAX_QUIET_ROUNDS):
            return None
        if self._on_cpu and self._comparison.flags.get("threads") != 1:
            threads = max(_MANY_THREADS, int(self._comparison.flags.get("threads", 0)))
            many_threads = {**self._comparison.flags, "threads": threads}
            (peer,) = rerun(
                self._evidence, self._candidate, [self._peer.device], rounds, many_threads
            )
            if not peer.runs.steady:
                return RerunVerdict(
                    False, f"the case races on {peer.device} with {threads} threads"
                )
        reason = f"it gave its peers' bits in {self._runs('candidate')}, {self._peer_kept()}"
        return RerunVerdict(True, reason, TRANSIENT)

    def _why_undecidable(self) -> str:
        """Say why quiet reruns can never make it a suspect. Empty if they can."""
        runs = self._candidate.runs
        twice = self._always_wrong and self._evidence.context.processes > 1
        # The gradchecks make one forward pass in each process, however many repeats.
        if self._evidence.check in GRADCHECKS or not (twice or runs.differed_in_process):
            return "a race can strike a whole process"
        if not twice and not self._on_cpu and not self._comparison.flags.get("deterministic"):
            return "without deterministic=true a card's load can bring out a race"
        room = (
            2
            * (_MAX_QUIET_ROUNDS - len(self._rounds))
            * _repeats_that_fit(self._evidence, self._rounds[-1].peer)
        )
        if self._runs_lacking() > max(room, 0):
            return f"ruling out a rare race would take {self._runs_lacking():,} runs more"
        return ""

    def _without_reruns(self, why: str) -> RerunVerdict:
        """Decide without more reruns. They are limited, so a known suspect does not need them."""
        plain = self._candidate.runs.steady and not self._comparison.autotuning_off
        device, evidence = self._candidate.device, self._evidence
        is_known = device in evidence.known_suspects or evidence.suspect_record(self._candidate)
        if (
            is_known
            and (self._recurred or plain)
            and not self._comparison.raced_on_a_peer_of(device)
        ):
            reason = f"{why}, but other reruns have shown the device to be at fault"
            return RerunVerdict(
                True, reason, self._persistence() if self._recurred else "", complete=False
            )
        return RerunVerdict(False, why, complete=False)

    def _persistence(self) -> str:
        results = grouped((each.candidate for each in self._rounds), lambda each: each.runs.digests)
        alike = len(results) == 1 and self._rounds[0].candidate.runs.steady
        return PERSISTENT if alike and not self._erratic else UNSTEADY

    def _chance_of_a_race(self, quiet: int = 0) -> float:
        """The chance that a race alone explains the sweep's runs and `quiet` more processes."""
        processes = self._evidence.context.processes
        differed = processes if self._always_wrong else 1
        clean = processes * len(self._others)
        # It might have been any of the peers, and either of two answers.
        chance = (
            2
            * len(self._comparison.peers)
            * odds.chance_by_race(differed, processes, clean + quiet)
        )
        return min(
            chance
            * odds.chance_by_race(processes, processes, clean) ** self._other_configs_differing(),
            1.0,
        )

    def _other_configs_differing(self) -> int:
        """Count the other configs under which it steadily differs from the same peers."""
        if self._comparison.autotuning_off or not self._candidate.runs.steady:
            return 0
        differing = 0
        for config, in_config in grouped(self._evidence.ok, lambda each: each.config).items():
            runs = {each.device: each.runs for each in in_config}
            own = runs.get(self._candidate.device, Runs()).digests
            theirs = {runs.get(each.device, Runs()).digests for each in self._others}
            steady = len(theirs) == 1 and all(len(digests) == 1 for digests in (own, *theirs))
            differing += config != self._comparison.config and steady and own not in theirs
        return differing

    def _runs_lacking(self) -> int:
        count = self._candidate.runs.count
        needed = odds.clean_runs_needed(
            count if self._always_wrong else 1, count, len(self._comparison.peers)
        )
        reruns = (side for each in self._rounds for side in (each.candidate, each.peer))
        return max(needed - sum(each.runs.count for each in (*self._others, *reruns)), 0)

    def _long(self) -> int:
        """Return the next round's repeats if it needs more than usual, and otherwise 0."""
        if all(each.differed for each in self._rounds):
            return 0
        last, rounds_left = self._rounds[-1].peer, max(_MAX_QUIET_ROUNDS - len(self._rounds), 1)
        wanted = math.ceil(self._runs_lacking() / (2 * rounds_left))
        if self._recurred:  # but seldom, so keep the number of repeats at which it shows
            wanted = last.runs.count * (1 if self._rounds[-1].differed else 4)
        repeats = min(wanted, _repeats_that_fit(self._evidence, last))
        return repeats if repeats > self._rounds[0].peer.runs.count else 0

    @property
    def _on_cpu(self) -> bool:
        return self._evidence.context.devices[self._candidate.device].vendor == "cpu"

    def _runs(self, side: str) -> str:
        return f"{sum(getattr(each, side).runs.count for each in self._rounds):,} further runs"

    def _peer_kept(self) -> str:
        return f"while {self._peer.device} kept its answer in {self._runs('peer')}"

    def _describe_differences(self) -> str:
        differed, rounds = sum(each.differed for each in self._rounds), len(self._rounds)
        processes = "fresh process" + "es" * (rounds > 1)
        race_free = " with tuning off" if self._comparison.autotuning_off else ""
        if self._erratic:
            race_free = ", even with one thread and deterministic=true"
        share = f"{differed} of {rounds} {processes}"
        return f"it differed again in {share}{race_free}, {self._peer_kept()}"
