"""Findings from the runs of a single observation."""

from collections.abc import Iterator

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.docket import Docket
from samebits_daemon.judge.units import Score, score, worst
from samebits_daemon.model.evidence import Observed

# The largest difference in a few passes is about the median of many, so a `nondet_tol` needs room.
_NONDET_MARGIN = 3


def noise(docket: Docket, observed: Observed) -> Score | None:
    """How far its runs are apart, or None if they all agree."""
    first, *others = observed.runs.kept
    return worst(score(docket, other, first) for other in others) if others else None


def nondeterministic(docket: Docket) -> Iterator[Finding]:
    for observed in docket.ok:
        if (spread := noise(docket, observed)) is None:
            continue
        runs = observed.runs
        claim = f"{runs.count} runs gave {len(runs.digests)} different results"
        if not runs.differed_in_process:
            claim += ", though the runs within each process agreed"
        claim += f". They should be the same bits, and differ {spread.amount()}"
        yield docket.finding(
            Kind.NONDETERMINISTIC,
            _severity(docket, observed),
            observed,
            f"{claim} ({spread.against_limit()})",
            **spread.figures,
        )


def gradient_checks(docket: Docket) -> Iterator[Finding]:
    # Not only the ok ones: a kink stops the differences, but not the test of reentrancy.
    for observed in docket.observations:
        seen = observed.runs.nondet_tol or 0.0
        allowed = float(docket.setting.configs[observed.config].get("nondet_tol", 0.0))
        if seen > allowed:
            advised = float(f"{_NONDET_MARGIN * seen:.2g}")
            yield docket.finding(
                Kind.NOT_REENTRANT,
                _severity(docket, observed),
                observed,
                f"backward passes of one graph differ by up to {seen:.2g} in {observed.runs.count} "
                f"runs, against nondet_tol={allowed:g}; nondet_tol={advised:g} leaves a margin",
                max_abs=seen,
                nondet_tol=advised,
            )
        if wrong := observed.runs.disagreement:
            gap = abs(wrong.analytical - wrong.numerical)
            yield docket.finding(
                Kind.GRADCHECK_FAILED,
                Severity.ERROR,
                observed,
                f"along a random direction in {wrong.input}, in float64, the gradient gives "
                f"{wrong.analytical:.6g} and finite differences give {wrong.numerical:.6g}: "
                f"{gap:.2g} apart, against an allowance of {wrong.allowed:.2g}",
                max_abs=gap,
            )


def _severity(docket: Docket, observed: Observed) -> Severity:
    promised = docket.setting.configs[observed.config].get("deterministic")
    return Severity.ERROR if promised else Severity.WARNING
