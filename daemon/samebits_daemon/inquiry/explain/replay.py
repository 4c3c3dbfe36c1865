"""The base class that runs a finding's case again, with or without further flags."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from samebits.records import Check, Finding, Fix
from samebits_daemon.inquiry.explain.first_op import TraceResult, located
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial, FlagTrials
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.messages.explain import NarrowCompiled, Symptom, TakeOp, TimeCall, TraceRuns
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.flags.cures import CURES, Cause, Cure
from samebits_daemon.model.flags.values import FLAGS, Flags
from samebits_daemon.model.forms import form_of
from samebits_daemon.model.rounding import RoundingLimits

_EAGER = {"compile": False}
_TIMEOUTS = 10  # of the sweep's, for a task that compiles many regions


def in_processes(runs: int, processes: int) -> str:
    return f"{runs:,} runs in {processes} process{'es' * (processes != 1)}"


class FindingReplay(ABC):
    """Runs a finding again. `bases` are the sides that can be run, with the finding's own first.

    A fix's flags are added to every side, so that the sides stay comparable.
    """

    symptom = Symptom.FAULT
    compares_forms = False  # whether its two sides are two forms on one device

    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        self.inquiry, self.finding = inquiry, finding
        self.case, self.check = inquiry.case_of(finding), finding.check
        if finding.check is Check.VARIANTS and finding.variant:  # the other forms need not run
            self.case = self.case.with_forms([form_of(finding.variant)])
        self.output = ""  # the one that differs most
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
    def trace(self, sides: Sequence[FlagTrial]) -> TraceResult:
        """The first op, between these sides, none of which is compiled."""

    @abstractmethod
    def cause(self, fixes: Sequence[Fix], trace_result: TraceResult) -> Cause | None: ...

    @abstractmethod
    def cause_if_cured(self, cure: Cure) -> Cause | None:
        """The cause to report if this cure works.

        None if it does not apply to this kind of finding.
        """

    def trace_result(self) -> TraceResult:
        if not any(base.flags.get("compile") for base in self.bases):
            return self.trace(self.bases)
        if not self.is_gone(_EAGER):
            return replace(self.trace(self.under(_EAGER)), can_run_alone=False, lone=None)
        self.inquiry.say("compiling smaller and smaller regions")
        timeout = _TIMEOUTS * self.inquiry.sweep.request.timeout_seconds
        seconds = min(timeout, self.inquiry.seconds_left) / 2
        task = NarrowCompiled(self.case, self.traced_check, **self.locating(), seconds=seconds)
        compiled = next(base for base in self.bases if base.flags.get("compile"))
        return located(self.trials.ask(compiled, task, timeout), Cause.COMPILER)

    @property
    def traced_check(self) -> Check:
        return Check.BACKWARD if self.check in GRADCHECKS else self.check

    def locating(self) -> dict[str, Any]:
        """The fields of a `Locate` task."""
        limits = RoundingLimits.asked_by(self.inquiry.sweep.request)
        variant = self.finding.variant
        return {
            "limits": limits,
            "symptom": self.symptom,
            "variant": variant,
            "output": self.output,
        }

    def trace_task(self) -> TraceRuns:
        return TraceRuns(self.case, self.traced_check, variant=self.finding.variant)

    def trace_fix(self, fix: Fix) -> TraceResult | None:
        """The first op that a fix changes, for a finding that has no first op of its own."""
        return None

    def with_lone_op(self, traced: TraceResult) -> TraceResult:
        assert traced.first_op is not None
        like = self.trace_task()
        task = TakeOp(self.case, like.check, traced.first_op, like.variant, like.canonical)
        return replace(traced, lone=located(self.trials.ask(self.bases[0], task)).lone)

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
