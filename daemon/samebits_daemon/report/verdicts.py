"""A sweep's verdict in a word or two. Its page and both lists of sweeps show the same one."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from samebits.records import Finding, Report, Severity, State, Sweep
from samebits_daemon.report.words import findings_with

_BY_EXIT_STATUS = [
    ("Passed", "clean"),
    ("Failed", "error"),
    ("Rejected", "broken"),
    ("Incomplete", "broken"),
]
_COUNTED = (Severity.ERROR, Severity.WARNING)
_WHY_UNFINISHED = {State.CANCELLED: "cancelled", State.FAILED: "the sweep failed"}


def judged(sweep: Sweep) -> bool:
    """Whether the sweep was judged. If not, having no findings means nothing."""
    return sweep.state in (State.COMPLETE, State.PARTIAL, State.CANCELLED) and not sweep.error


@dataclass(frozen=True)
class Verdict:
    sweep: Sweep
    unwaived: Counter[Severity]
    word: str
    mark: str  # as on the page

    @property
    def in_a_list(self) -> str:
        """The word, and what kept the sweep from its end."""
        state = self.sweep.state
        why = _WHY_UNFINISHED.get(state) if state.finished else str(state)
        return f"{self.word} ({why})" if why else self.word

    @property
    def has_counts(self) -> bool:
        """If not, a count of 0 would mean nothing."""
        return bool(self.unwaived.total() or (judged(self.sweep) and self.sweep.coverage.ok))


def verdict_of(
    sweep: Sweep, findings: Iterable[Finding], fail_on: Severity = Severity.ERROR
) -> Verdict:
    return _verdict(sweep, Counter(each.severity for each in findings if not each.waiver), fail_on)


def listed_verdict(
    sweep: Sweep, list_findings: Callable[..., Iterable[Finding]], *, has_waivers: bool
) -> Verdict:
    """Reads the sweep's findings only where its own counts, which ignore waivers, will not do."""
    counts = Counter({each: findings_with(each, sweep.configs) for each in _COUNTED})
    if sweep.state.finished and (not judged(sweep) or (has_waivers and counts.total())):
        return verdict_of(sweep, list_findings(sweep.id, severities=_COUNTED))
    return _verdict(sweep, counts, Severity.ERROR)


def _verdict(sweep: Sweep, unwaived: Counter[Severity], fail_on: Severity) -> Verdict:
    if not sweep.state.finished:
        return Verdict(sweep, unwaived, "Not finished", "unjudged")
    fails = any(number and each.rank >= fail_on.rank for each, number in unwaived.items())
    status = 1 if fails else Report(sweep=sweep).exit_status()
    if status == 0 and unwaived[Severity.WARNING]:
        return Verdict(sweep, unwaived, "Passed, with warnings", "warning")
    return Verdict(sweep, unwaived, *_BY_EXIT_STATUS[status])
