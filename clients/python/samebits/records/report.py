"""Everything about one sweep."""

from dataclasses import dataclass

from samebits.records.monitoring import Diff, Waiver
from samebits.records.sweeps import Device, Finding, Observation, Severity, State, Sweep


@dataclass(frozen=True, kw_only=True)
class Report:
    """A sweep with its devices, its observations that were not ok, and its findings."""

    sweep: Sweep
    devices: tuple[Device, ...] = ()
    gaps: tuple[Observation, ...] = ()
    findings: tuple[Finding, ...] = ()  # worst first
    diff: Diff | None = None  # against its baseline, if it had one
    waivers: tuple[Waiver, ...] = ()  # those that its findings name

    def exit_status(self, fail_on: Severity | str = Severity.ERROR) -> int:
        """0: clean. 1: an unwaived finding at or above `fail_on`. 2: rejected. 3: incomplete."""
        threshold = Severity(fail_on).rank
        if any(each.severity.rank >= threshold and not each.waiver for each in self.findings):
            return 1
        if self.sweep.state is State.REJECTED:
            return 2
        ran = self.sweep.coverage
        broken = ran.error + ran.crashed + ran.timeout + ran.lost
        whole = self.sweep.state is State.COMPLETE and not broken and not self.sweep.problems
        return 0 if whole else 3
