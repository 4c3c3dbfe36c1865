"""Records kept across sweeps: schedules, baselines, waivers and suspects, and diffs."""

from dataclasses import dataclass, field
from datetime import datetime

from samebits.records.sweeps import Finding, Kind, Severity, SweepRequest


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A sweep that a daemon starts by itself."""

    name: str
    cron: str
    timezone: str = "UTC"
    request: SweepRequest = field(default_factory=SweepRequest)
    on_change: bool = False  # it also fires when a node joins, or its driver or torch changes
    next_at: datetime | None = None
    last_sweep: str = ""  # the newest, finished or not
    baseline: str = ""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The sweep that a schedule's sweeps are compared with."""

    schedule: str
    sweep: str
    pinned_at: datetime


@dataclass(frozen=True, kw_only=True)
class Waiver:
    """Until it expires, the findings that it covers neither alert nor fail a run.

    It covers those that fit every one of its selectors that is not empty.
    """

    id: str = ""  # given by the store
    reason: str
    expires_at: datetime
    created_at: datetime | None = None
    findings: tuple[str, ...] = ()  # ids
    kinds: tuple[Kind, ...] = ()
    match: tuple[str, ...] = ()  # globs on workload names
    configs: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # globs on device ids


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A device that differed from its peers. It is cleared when it agrees on the same case."""

    device: str
    since: datetime
    sweep: str  # the newest sweep that found it
    finding: Finding


@dataclass(frozen=True, kw_only=True)
class Change:
    """Something about the environment that differs between two sweeps."""

    name: str  # such as torch, driver, a library, a variable, a flag or a suite's source
    before: str
    after: str
    devices: tuple[str, ...] = ()  # empty if it concerns no device


@dataclass(frozen=True, kw_only=True)
class Uncompared:
    """Observations of either sweep that had no counterpart to be compared with, for one reason."""

    reason: str
    count: int
    workloads: tuple[str, ...] = ()
    configs: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    broken: bool = False  # they should have been compared, and something went wrong


@dataclass(frozen=True, kw_only=True)
class Diff:
    """How a sweep differs from an earlier one."""

    before: str
    after: str
    compared: int = 0  # pairs of ok observations on the same frozen inputs
    changed: tuple[Finding, ...] = ()  # of the kind drift, worst first
    new: tuple[Finding, ...] = ()  # found by `after` alone, or more severely
    gone: tuple[Finding, ...] = ()  # found by `before` alone, though `after` looked again
    environment: tuple[Change, ...] = ()
    uncompared: tuple[Uncompared, ...] = ()

    def exit_status(self, fail_on: Severity | str = Severity.ERROR) -> int:
        """0: clean. 1: unwaived drift or a new finding at or above `fail_on`. 3: incomplete."""
        threshold = Severity(fail_on).rank
        found = (*self.changed, *self.new)
        if any(each.severity.rank >= threshold and not each.waiver for each in found):
            return 1
        return 0 if self.compared and not any(each.broken for each in self.uncompared) else 3
