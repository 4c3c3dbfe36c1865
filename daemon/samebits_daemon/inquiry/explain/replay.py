"""The base class that runs a finding's case again, with or without further flags."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from samebits.records import Finding, Fix
from samebits_daemon.inquiry.explain.first_op import TraceResult
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial, FlagTrials
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.messages.explain import TimeCall
from samebits_daemon.model.flags.cures import CURES, Cause, Cure
from samebits_daemon.model.flags.values import FLAGS, Flags


def in_processes(runs: int, processes: int) -> str:
    return f"{runs:,} runs in {processes} process{'es' * (processes != 1)}"


class FindingReplay(ABC):
    """Runs a finding again. `bases` are the sides that can be run, with the finding's own first.

    A fix's flags are added to every side, so that the sides stay comparable.
    """

    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        self.inquiry, self.finding = inquiry, finding
        self.case, self.check = inquiry.case_of(finding), finding.check
        self.trials = FlagTrials(inquiry)
        device = inquiry.device(finding.devices[0])
        self.bases = [self.trials.of(device, inquiry.configs[finding.config].flags)]
        self.timing = TimeCall(self.case, self.check)
        self.seen = ""  # a sentence on what `establish` saw
        self.notes: list[str] = []

    @abstractmethod
    def establish(self) -> bool:
        """Runs the case with no further flags, and returns whether the finding shows again."""

    @abstractmethod
    def is_gone(self, flags: Flags) -> bool: ...

    @abstractmethod
    def confirm(self, flags: Flags) -> Fix | None: ...

    @abstractmethod
    def trace_result(self, fixes: Sequence[Fix]) -> TraceResult: ...

    @abstractmethod
    def cause(self, fixes: Sequence[Fix], trace_result: TraceResult) -> Cause | None: ...

    @abstractmethod
    def cause_if_cured(self, cure: Cure) -> Cause | None:
        """The cause to report if this cure works.

        None if it does not apply to this kind of finding.
        """

    def closer(self) -> tuple[str, str]:
        """The side that is closer to float64, and a sentence on it."""
        return "", ""

    def failure(self, flags: Flags) -> str:
        return next((trial.failure for trial in self.under(flags) if trial.failure), "")

    def under(self, flags: Flags) -> list[FlagTrial]:
        return [self.trials.adding(base, flags) for base in self.bases]

    def cures(self) -> Iterator[Cure]:
        """The cures that would change something that the case runs."""
        for cure in CURES:
            if self.cause_if_cured(cure) and any(_changes(cure, base) for base in self.bases):
                yield cure

    def cause_from(self, fixes: Sequence[Fix]) -> Cause | None:
        causes = {
            self.cause_if_cured(cure)
            for cure in CURES
            if any(cure.flags.items() <= fix.flags.items() for fix in fixes)
        }
        return next((cause for cause in Cause if cause in causes), None)

    def fix(self, flags: Flags, runs: int, confidence: float) -> Fix:
        """Describes a fix. Its slowdown is that of the side that it slows most."""
        ratios = [
            trial.seconds / base.seconds
            for base, trial in zip(self.bases, self.under(flags), strict=True)
            if trial is not base and trial.seconds and base.seconds
        ]
        slowdown = float(f"{max(ratios):.3g}") if ratios else None
        return Fix(flags=dict(flags), slowdown=slowdown, runs=runs, confidence=confidence)


def _changes(cure: Cure, base: FlagTrial) -> bool:
    device, names = base.device, base.names
    able = not cure.feature or cure.feature in device.features
    right_vendor = not cure.vendors or device.vendor in cure.vendors
    reaches = names is None or cure.reaches(names.ops, names.dtypes)
    applies = all(FLAGS[name].applies(device, base.flags) for name in cure.flags)
    return able and right_vendor and reaches and applies and bool(base.changed_by(cure.flags))
