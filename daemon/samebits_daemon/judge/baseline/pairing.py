"""Pairs the observations of two sweeps, and accounts for every one that is left over."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from samebits.records import Check, Kind, Severity, Status, Uncompared
from samebits_daemon.judge.baseline.matching import ComparedSweep, SweepMatching
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.findings import RACES, ObservationKey, case_key, observation_keys
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.model.suspects import peer_key


@dataclass(frozen=True)
class Reason:
    text: str
    broken: bool = False
    # True if the later sweep's coverage does not show it, so it must be listed as a problem.
    is_problem: bool = False


def problem(text: str) -> Reason:
    return Reason(text, broken=True, is_problem=True)


@dataclass
class _UnpairedCounts:
    count: int = 0
    workloads: dict[str, None] = field(default_factory=dict)
    configs: dict[str, None] = field(default_factory=dict)
    devices: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Pair:
    """Two ok observations of one check on the same frozen inputs."""

    now: Observed
    then: Observed
    racy: Observed | None = None  # one of the two, or a peer, that is known to race
    lowered_by: float = 0.0  # the sum of how far lower-precision flags moved the two results


class _SweepObservations:
    """One sweep's observations of the current case, with what that sweep found in them."""

    def __init__(self, side: ComparedSweep) -> None:
        self._side = side
        self._suspects = {
            spot
            for f in side.findings
            if f.kind is Kind.SUSPECT_DEVICE
            for spot in observation_keys(f)
        }
        # Reruns may have shown a race that the recorded runs do not.
        self._racing = {
            spot for f in side.findings if f.kind in RACES for spot in observation_keys(f)
        }
        self._inaccurate = {
            spot: f
            for f in side.findings
            if f.kind is Kind.INACCURATE
            for spot in observation_keys(f)
        }

    def load_case(self, case: Case, observations: Sequence[Observed]) -> None:
        self._case = case
        self.by_lane = {(each.check, each.config, each.device): each for each in observations}
        self._healthy: dict[tuple[Check, str, str], Observed] = {}
        self._racy: dict[tuple[Check, str, str], Observed] = {}
        for each in observations:
            if each.status is Status.OK and not self.is_suspect(each):
                self._healthy.setdefault(self._lane_of_peers(each), each)
                if not each.runs.steady or (self._racing and self._key(each) in self._racing):
                    self._racy.setdefault(self._lane_of_peers(each), each)

    def _lane_of_peers(self, observed: Observed) -> tuple[Check, str, str]:
        device = self._side.devices[observed.device]
        return observed.check, observed.config, peer_key(device)

    def _key(self, observed: Observed) -> ObservationKey:
        return case_key(self._case), observed.check, observed.config, observed.device

    def is_suspect(self, observed: Observed) -> bool:
        return bool(self._suspects) and self._key(observed) in self._suspects

    def healthy_peer(self, observed: Observed) -> Observed | None:
        return self._healthy.get(self._lane_of_peers(observed))

    def racy_peer(self, observed: Observed) -> Observed | None:
        return self._racy.get(self._lane_of_peers(observed)) if self._racy else None

    def lowered_by(self, observed: Observed) -> float:
        """Return the error that a lower-precision flag caused, or 0.

        An inaccuracy that is decided is a warning only where such a flag explains it.
        """
        found = self._inaccurate.get(self._key(observed)) if self._inaccurate else None
        explained = found and found.severity is Severity.WARNING and not found.undecided
        return (found.max_abs or 0.0) if found and explained else 0.0


class Pairing:
    def __init__(self, matching: SweepMatching) -> None:
        self._matching = matching
        self._before, self._after = (
            _SweepObservations(matching.before),
            _SweepObservations(matching.after),
        )
        self._followed = set(matching.devices.values())
        self._left: dict[Reason, _UnpairedCounts] = defaultdict(_UnpairedCounts)
        self.unpaired: set[ObservationKey] = set()  # observations of the later sweep

    def pairs(
        self, case: Case, earlier: Sequence[Observed], later: Sequence[Observed]
    ) -> list[Pair]:
        """Pair the observations of one case that both sweeps ran on the same inputs."""
        self._before.load_case(case, earlier)
        self._after.load_case(case, later)
        configs, devices = self._matching.configs, self._matching.devices
        unused, pairs = dict(self._before.by_lane), []
        for now in later:
            lane = (now.check, configs.get(now.config, ""), devices.get(now.device, ""))
            unused.pop(lane, None)
            paired = self._pair(now, self._before.by_lane.get(lane))
            if isinstance(paired, Pair):
                pairs.append(paired)
            else:
                self.skip(paired, case, now)
        self.only_earlier(case, list(unused.values()), "check")
        return pairs

    def _pair(self, now: Observed, then: Observed | None) -> Pair | Reason:
        if then is None or _broke(now):
            return self._why_unpaired(now, Reason("the earlier sweep did not run this check"))
        if then.status is not Status.OK:
            both = then.status is now.status
            text = f"{then.status} in {'both sweeps' if both else 'the earlier sweep'}"
            return Reason(text, broken=_broke(then))
        if now.status is not Status.OK:
            return problem(f"ok before, and {now.status} now")
        if self._after.is_suspect(now):
            return Reason("the device is suspect on this case")
        if self._before.is_suspect(then) and not (then := self._before.healthy_peer(then)):
            return Reason("the device was suspect on this case in the earlier sweep")
        return Pair(
            now=now,
            then=then,
            racy=self._after.racy_peer(now) or self._before.racy_peer(then),
            lowered_by=self._after.lowered_by(now) + self._before.lowered_by(then),
        )

    def _why_unpaired(self, now: Observed, otherwise: Reason) -> Reason:
        if _broke(now):
            return Reason(f"{now.status} in the later sweep", broken=True)
        if now.device not in self._matching.devices:
            return Reason("the earlier sweep had neither this device nor its like")
        if now.config not in self._matching.configs:
            return Reason("the earlier sweep did not run this config")
        return otherwise

    def only_later(self, case: Case, later: Sequence[Observed], *, other_inputs: bool) -> None:
        why = "the inputs differ" if other_inputs else "the earlier sweep did not run this case"
        for now in later:
            self.skip(self._why_unpaired(now, Reason(why)), case, now)

    def only_earlier(self, case: Case, earlier: Sequence[Observed], lacking: str = "case") -> None:
        configs = self._matching.configs.values()
        for then in earlier:
            what = lacking if then.config in configs else "config"
            reason = Reason(f"the later sweep did not run this {what}")
            if then.device not in self._followed:
                reason = self._why_missing(then.device)
            self._count(reason, case, then)

    def _why_missing(self, device: str) -> Reason:
        before, after = self._matching.before.sweep, self._matching.after.sweep
        if any(each.id == device for each in after.absent):
            return Reason("the device is absent from the later sweep", broken=True)
        # A schedule knows which devices it still expects. Any other sweep expects them all.
        if after.schedule == "adhoc" and after.request.devices in ((), before.request.devices):
            return problem("the device is missing from the later sweep")
        return Reason("the later sweep did not run on this device")

    def skip(self, reason: Reason, case: Case, now: Observed) -> None:
        self.unpaired.add((case_key(case), now.check, now.config, now.device))
        self._count(reason, case, now)

    def _count(self, reason: Reason, case: Case, observed: Observed) -> None:
        left = self._left[reason]
        left.count += 1
        left.workloads[case.workload] = left.configs[observed.config] = None
        left.devices[observed.device] = None

    def uncompared(self) -> Iterator[tuple[Reason, Uncompared]]:
        """Yield the observations left over, by reason: broken ones first, then the most common."""
        entries = sorted(self._left.items(), key=lambda e: (not e[0].broken, -e[1].count))
        for reason, left in entries:
            yield (
                reason,
                Uncompared(
                    reason=reason.text,
                    count=left.count,
                    workloads=tuple(left.workloads),
                    configs=tuple(left.configs),
                    devices=tuple(left.devices),
                    broken=reason.broken,
                ),
            )


def _broke(observed: Observed) -> bool:
    return observed.status in BROKEN
