"""What a sweep means for the test of one workload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from samebits.errors import InvalidRequestError
from samebits.records import Finding, Observation, Report, Severity, State, Status
from samebits_daemon.model.cases import Draw, only_seeded_here
from samebits_daemon.model.findings import fails
from samebits_daemon.model.gaps import DECLINED
from samebits_daemon.model.names import count, listed, unknown
from samebits_daemon.report.words import at_or_above, one_line

_MOST_LISTED = 10


@dataclass(frozen=True)
class Outcome:
    # declined: nothing is wrong with what ran, but torch or a device would not run the rest
    verdict: Literal["passed", "failed", "declined"]
    text: str
    warning: str = ""  # set if it has warnings that do not fail it, or unseeded random draws


@dataclass(frozen=True)
class Policy:
    fail_on: Severity
    allowed: frozenset[Status]  # the gaps that pass

    @classmethod
    def of(cls, fail_on: str, allow: Sequence[str]) -> "Policy":
        if fail_on not in list(Severity):
            raise unknown("severity", str(fail_on), Severity)
        for status in allow:
            if status not in DECLINED:
                raise InvalidRequestError(
                    f"only refused and unsupported can be allowed, not {str(status)!r}"
                )
        return cls(Severity(fail_on), frozenset(map(Status, allow)))

    def shows(self, finding: Finding) -> bool:
        return fails(finding, self.fail_on) or fails(finding, Severity.WARNING)


def outcome(
    workload: str,
    report: Report,
    observations: Sequence[Observation],
    policy: Policy,
    explain: str,
    unseeded: Sequence[Draw] = (),
) -> Outcome:
    """`explain` is the command that takes a finding's id."""
    ours = [each for each in observations if each.workload == workload]
    shown = [each for each in report.findings if each.workload == workload and policy.shows(each)]
    failing, found = at_or_above(shown, policy.fail_on)
    gaps = [each for each in ours if each.status not in (Status.OK, *policy.allowed)]
    problems = list(_problems(report, ours, {each.workload for each in observations} - {workload}))

    ran = (
        f"{sum(each.status is Status.OK for each in ours)} of {count(len(ours), 'observation')} ok"
    )
    lines = [f"{workload}: {found}; {ran}."]
    lines += _some([f"{f.severity} {f.kind} {f.id}: {f.message}" for f in shown])
    lines += _some([f"{g.status}: {_where(g)}: {g.reason}" for g in gaps])
    lines += _some([f"problem: {each}" for each in problems])
    lines += [f"note: {only_seeded_here(unseeded)}."] if unseeded else []
    text = "\n".join(map(one_line, lines))
    if shown:
        text += f"\nFind the cause: {explain} {shown[0].id}"

    if failing or problems or any(each.status not in DECLINED for each in gaps):
        return Outcome("failed", text)
    if not ours:
        return Outcome("declined", f"{one_line(workload)}: none of these checks applies.")
    return Outcome(
        "declined" if gaps else "passed", text, warning=text if shown or unseeded else ""
    )


def _problems(report: Report, ours: Sequence[Observation], others: set[str]) -> Iterator[str]:
    sweep = report.sweep
    if sweep.error or sweep.state not in (State.COMPLETE, State.PARTIAL):
        yield sweep.error or f"the sweep is {sweep.state}"
    # Whether a workload passes must not depend on which others shared its sweep.
    idle = {o.device for o in ours} - {o.device for o in ours if o.status is Status.OK}
    own = [f"No observation was ok on {listed(sorted(idle))}."] if idle else []
    theirs = {problem for name, problem in sweep.workload_problems.items() if name in others}
    shared = [problem for problem in sweep.problems if problem not in theirs]
    yield from dict.fromkeys([*shared, *own])


def _where(gap: Observation) -> str:
    return f"{gap.check}, {gap.dtype}, on {gap.device} under {gap.config}"


def _some(lines: Sequence[str]) -> list[str]:
    rest = [f"and {len(lines) - _MOST_LISTED:,} more"] if lines[_MOST_LISTED:] else []
    return [*lines[:_MOST_LISTED], *rest]
