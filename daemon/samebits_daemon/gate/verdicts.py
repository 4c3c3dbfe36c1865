"""Decides whether a device is healthy, faulty or unknown, from its run and those of its peers."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from samebits.records import Device
from samebits_daemon.gate.device_run import DeviceRun, Failure, Mishap
from samebits_daemon.model.names import count

_HANG_SECONDS, _HANG_FACTOR = 10.0, 3  # beyond this, and this many times the recorded time


class Verdict(StrEnum):
    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    FAULTY = "faulty"


@dataclass(frozen=True)
class DeviceVerdict:
    device: Device
    verdict: Verdict
    reason: str  # reads on from the device's name
    matched: int = 0
    expected: int = 0
    mismatches: int = 0


@dataclass(frozen=True)
class NodeVerdict:
    devices: tuple[DeviceVerdict, ...] = ()
    problems: tuple[str, ...] = ()  # why something other than those devices was not tested
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        verdicts = {each.verdict for each in self.devices}
        if Verdict.FAULTY in verdicts:
            return Verdict.FAULTY
        is_healthy = verdicts == {Verdict.HEALTHY} and not self.problems
        return Verdict.HEALTHY if is_healthy else Verdict.UNKNOWN


def judge(run: DeviceRun, runs: Sequence[DeviceRun], now: float) -> DeviceVerdict:
    """`runs` are those of all the node's devices."""
    group = run.device.peer_group
    peers = [each for each in runs if each is not run and each.device.peer_group == group]
    mismatches = sum(each.mishap is Mishap.MISMATCH for each in run.failures)
    verdict, reason = _verdict(run, peers, now)
    expected = len(run.golden.results)
    return DeviceVerdict(run.device, verdict, reason, len(run.matched), expected, mismatches)


def _verdict(run: DeviceRun, peers: Sequence[DeviceRun], now: float) -> tuple[Verdict, str]:
    failures, total = list(run.failures), len(run.golden.results)
    if failures and peers and all(each.failures[:1] == failures[:1] for each in peers):
        # Faulty devices do not all go wrong in the same way.
        return Verdict.UNKNOWN, (
            f"{_told(run, failures[0])}; so did every like device, which points to the software"
        )
    if failures[1:] and all(_blames_device(each, peers) for each in failures):
        first, second = (_told(run, each) for each in failures)
        again = "again" if first == second else f"then {second}"
        return Verdict.FAULTY, f"{first}, and {again} in a fresh process"
    if hang := _hang(run, peers, now):
        return hang
    if failures:
        told = _told(run, failures[-1] if failures[0].mishap is Mishap.NOT_RUN else failures[0])
        if failures[1:]:
            return Verdict.UNKNOWN, told
        if failures[0].expected in run.matched:
            return Verdict.UNKNOWN, f"{told}, but not when it was run again"
        return Verdict.UNKNOWN, f"{told}, and the budget ended before it was run again"
    if len(run.matched) < total:
        return Verdict.UNKNOWN, f"finished {len(run.matched):,} of {total:,} results in the budget"
    return Verdict.HEALTHY, f"matched {count(total, 'golden result')}"


def _blames_device(failure: Failure, peers: Sequence[DeviceRun]) -> bool:
    if failure.mishap is Mishap.FAILED:
        return any(failure.expected in each.matched for each in peers)
    return failure.mishap is not Mishap.NOT_RUN


def _hang(run: DeviceRun, peers: Sequence[DeviceRun], now: float) -> tuple[Verdict, str] | None:
    """A slow disk or a kernel that is being compiled looks like a hang, but holds up peers too."""
    if (running := run.running) is None:
        return None
    expected, since = running
    limit = _HANG_SECONDS + _HANG_FACTOR * expected.seconds
    if now - since < limit:
        return None
    told = f"did not finish {run.golden.label(expected)} in {now - since:.0f} s"
    if any(now - each.matched.get(expected, now) >= limit for each in peers):
        return Verdict.FAULTY, f"hangs: it {told}, though a like device did"
    return Verdict.UNKNOWN, f"may hang: it {told}"


def _told(run: DeviceRun, failure: Failure) -> str:
    label = run.golden.label(failure.expected)
    if failure.mishap is Mishap.MISMATCH:
        return f"gave a wrong result for {label}"
    return f"could not run {label}: {failure.detail}"
