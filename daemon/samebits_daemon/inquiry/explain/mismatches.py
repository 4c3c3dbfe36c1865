"""Explains a difference between two configs, devices or forms, or from a recorded result."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samebits.records import Finding, Fix
from samebits_daemon import messages as m
from samebits_daemon.inquiry.explain import first_op
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.single_run import SingleRunReplay
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.messages.explain import Symptom, TraceForms, TraceRuns
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.flags.cures import CURES, Cause, Cure, cause_of_flag
from samebits_daemon.model.flags.values import FLAGS, Flags, spell_flags
from samebits_daemon.model.forms import INVARIANCES, form_of

_CLEARLY_CLOSER = 0.9  # of the other side's error
_HIDING = ("nondet_tol", "warn_only")
_FORM_CAUSES = {
    **dict.fromkeys(("channels_last", "transposed", "strided", "misaligned"), Cause.LAYOUT),
    "upstream": Cause.LAYOUT,
    "row": Cause.BATCH_SIZE,
    "batch": Cause.BATCH_SIZE,
    "padding": Cause.PADDING,
    "cache": Cause.CACHE,
    "training": Cause.TRAINING_MODE,
}


class Results(NamedTuple):
    runs: Runs
    digests: Sequence[str]
    stored: Sequence[str]  # those that can be measured


def results_of(runs: Runs, variant: str = "", *, plain: bool = False) -> Results:
    """No digests if the form did not run."""
    if not variant:
        return Results(runs, runs.digests, runs.comparable)
    form = next((each for each in runs.variants if each.name == variant), None)
    digests = () if form is None else (form.plain,) if plain else form.results
    return Results(runs, digests, digests)


class MismatchReplay(SingleRunReplay):
    """Replays a mismatch.

    A mismatch beyond rounding is gone once it is within rounding. Any other is gone only when the
    bits are the same.
    """

    names: tuple[str, str]
    bit_for_bit = False
    _beyond = False

    @abstractmethod
    def pair(self, sides: Sequence[Runs]) -> tuple[Results, Results]: ...

    def _gap(self, ours: Results, theirs: Results) -> Score | None:
        if not ours.stored or not theirs.stored:
            return None
        return self.scale.between(ours.stored, theirs.stored, ours.runs, theirs.runs)

    def _same_bits(self, sides: Sequence[Runs]) -> bool:
        ours, theirs = self.pair(sides)
        return len(ours.digests) == 1 and ours.digests == theirs.digests

    def shows(self, sides: Sequence[Runs]) -> bool:
        if self._same_bits(sides):
            return False
        gap = self._gap(*self.pair(sides)) if self._beyond else None
        return gap is None or gap.rating is not Rating.ROUNDING

    def look(self, sides: Sequence[Runs]) -> bool:
        ours, theirs = self.pair(sides)
        both = "The two sides, {} and {},".format(*self.names)
        both = "The two forms" if self.compares_forms else both
        if not ours.digests:
            self.seen = f"The form {self.finding.variant} no longer runs."
            return False
        if self._same_bits(sides):
            self.seen = f"{both} now give the same bits."
            return False
        gap = self._gap(ours, theirs)
        self._beyond = bool(gap and gap.rating is Rating.BEYOND and not self.bit_for_bit)
        self.symptom = Symptom.FAULT if self._beyond else Symptom.BITS
        self.output = gap.difference.output if gap else ""
        if (
            not self._beyond
            and not self.bit_for_bit
            and len(ours.digests) + len(theirs.digests) > 2
        ):
            self.seen = f"{both} vary from run to run, which hides a difference of this size."
            return False
        amount = f" {gap.amount()}: {gap.against_limit()}" if gap else ""
        self.seen = f"{both} differ{amount}."
        return True

    def confirm(self, flags: Flags) -> Fix | None:
        fix = super().confirm(flags)
        if fix and not self._same_bits([trial.runs for trial in self.under(flags)]):
            self.notes.append(
                f"Under {spell_flags(flags)} the two still differ, but within rounding."
            )
        return fix

    def closer(self) -> tuple[str, str]:
        sides = self.pair([base.runs for base in self.bases])
        ours, theirs = (self.scale.error(side.stored[0]) if side.stored else None for side in sides)
        if ours is None or theirs is None:
            self.notes.append("No float64 result tells which side is closer.")
            return "", ""
        (less, name), (more, _) = sorted(zip((ours, theirs), self.names, strict=True))
        if less < _CLEARLY_CLOSER * more:
            errors = f"a relative error of {less:.2g} against {more:.2g}"
            return name, f"Of the two, {name} is closer to float64: {errors}."
        return "", f"Neither is closer to float64: both have a relative error of about {more:.2g}."

    def trace_task(self) -> TraceRuns:
        # If the sides differ only in which right answer they chose, the trace must keep their
        # choices.
        canonical = bool(self.finding.max_abs) and not self.bit_for_bit
        variant = self.finding.variant
        return TraceRuns(self.case, self.traced_check, variant=variant, canonical=canonical)

    def tracing(self) -> Sequence[m.Task]:
        return [self.trace_task()]

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        if len(traces := self.traces(sides)) < 2:
            return first_op.no_first_op(next(side.untraced for side in sides if side.untraced))
        return first_op.between(traces[0], traces[1], self.names)


class BetweenConfigs(MismatchReplay):
    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        super().__init__(inquiry, finding)
        self.names = (finding.config, finding.other_config)
        other = inquiry.configs[finding.other_config].flags
        self.bases.append(self.trials.of(self.bases[0].device, other))

    def pair(self, sides: Sequence[Runs]) -> tuple[Results, Results]:
        return results_of(sides[0]), results_of(sides[1])

    def _differences(self) -> list[str]:
        ours, theirs = self.bases
        given = {**ours.flags, **theirs.flags}
        return [n for n in given if ours.value(n) != theirs.value(n) and n not in _HIDING]

    def cures(self) -> Iterator[Cure]:
        """Adds the other config's value of each flag, unless that value is the less exact one."""
        known = list(super().cures())
        for name in self._differences():
            flag, value = FLAGS[name], self.bases[1].value(name)
            has_cure = any(name in cure.flags for cure in CURES)
            less_exact = flag.lowers or flag.feature == "tf32" or (flag.type is bool and has_cure)
            if (
                value is not None
                and not less_exact
                and all(c.flags != {name: value} for c in known)
            ):
                yield Cure({name: value}, cause_of_flag(name), None)
        yield from known

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        differences = self._differences()
        telling = [name for name in differences if any(name in fix.flags for fix in fixes)]
        causes = {cause_of_flag(name) for name in telling or differences}
        return next((cause for cause in Cause if cause in causes), trace_result.cause)


class BetweenForms(MismatchReplay):
    compares_forms = True

    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        super().__init__(inquiry, finding)
        self.names = (finding.variant, "plain")
        self._form = form_of(finding.variant)

    def pair(self, sides: Sequence[Runs]) -> tuple[Results, Results]:
        variant = self.finding.variant
        return results_of(sides[0], variant), results_of(sides[0], variant, plain=True)

    def tracing(self) -> Sequence[m.Task]:
        return []  # how to trace it depends on how large the difference is

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        task = TraceForms(self.case, self.check, **self.locating())
        return first_op.located(self.ask_while_observing(sides[0], task))

    def closer(self) -> tuple[str, str]:
        """The float64 result is that of the batch as it was given."""
        return ("", "") if self._form in ("row", *INVARIANCES) else super().closer()

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        if self.cause_from(fixes) is Cause.LOWER_PRECISION:
            return Cause.LOWER_PRECISION
        return trace_result.cause or _FORM_CAUSES.get(self._form, Cause.FORM)
