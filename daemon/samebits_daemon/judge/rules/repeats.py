"""Findings from the runs of a single observation."""

from collections.abc import Iterator

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.rule import score
from samebits_daemon.judge.rounding.scores import Rating, Score, worst
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.names import listed

# The largest difference in a few passes is about the median of many, so a `nondet_tol` needs room.
_NONDET_MARGIN = 3
_ABOVE_NOISE = 4  # how many times its run-to-run noise a racy op's mismatch must be


def _noise(evidence: CheckEvidence, observed: Observed) -> Score | None:
    """How far its runs are apart, or None if they all agree."""
    runs = observed.runs
    series = [each.results for each in runs.variants] or [runs.kept]
    scores = [score(evidence, other, results[0]) for results in series for other in results[1:]]
    return worst(scores) if scores else None


def above_noise(evidence: CheckEvidence, gap: Score, *racy: Observed) -> bool:
    """Whether a mismatch is more than these observations' own races can account for."""
    # Colliding writes differ wildly from run to run, but are compared with one winner chosen.
    spreads = [_noise(evidence, each) for each in racy if not each.runs.canonical]
    clear = all(gap.units > _ABOVE_NOISE * spread.units for spread in spreads if spread)
    return gap.rating is Rating.BEYOND and clear


def nondeterministic(evidence: CheckEvidence) -> Iterator[Finding]:
    for observed in evidence.ok:
        if (spread := _noise(evidence, observed)) is None:
            continue
        runs = observed.runs
        claim = f"{runs.count:,} runs gave {len(runs.digests):,} different results"
        if runs.soaked:
            claim += f", and all but {runs.count - max(runs.counts, default=0):,} gave the same"
        if racing := [each.name for each in runs.variants if each.results[1:]]:
            claim += f" in {listed(racing)}"
        if not (runs.differed_in_process or runs.soaked):
            claim += ", though the runs within each process agreed"
        claim += f". They should be the same bits, and differ {spread.amount()}"
        yield evidence.finding(
            Kind.NONDETERMINISTIC,
            _severity(evidence, observed),
            observed,
            f"{claim} ({spread.against_limit()})",
            variant=racing[0] if racing else "",
            **spread.figures,
        )


def gradient_checks(evidence: CheckEvidence) -> Iterator[Finding]:
    # Look at every status: a kink stops finite differences, but not the test of reentrancy.
    for observed in evidence.observations:
        seen = observed.runs.nondet_tol or 0.0
        allowed = float(evidence.context.configs[observed.config].get("nondet_tol", 0.0))
        if seen > allowed:
            yield _not_reentrant(evidence, observed, seen, allowed)
        if wrong := observed.runs.disagreement:
            gap = abs(wrong.analytical - wrong.numerical)
            yield evidence.finding(
                Kind.GRADCHECK_FAILED,
                Severity.ERROR,
                observed,
                f"along a random direction in {wrong.input}, in float64, the gradient gives "
                f"{wrong.analytical:.6g} and finite differences give {wrong.numerical:.6g}: "
                f"{gap:.2g} apart, against an allowance of {wrong.allowed:.2g}",
                max_abs=gap,
            )


def _not_reentrant(
    evidence: CheckEvidence, observed: Observed, seen: float, allowed: float
) -> Finding:
    runs = observed.runs
    rounding = evidence.rounding(evidence.case.dtype)
    advised, advice = None, "that is more than rounding, so a nondet_tol would hide a fault"
    if seen <= rounding.limit * rounding.eps * runs.gradient_scale:
        advised = float(f"{_NONDET_MARGIN * seen:.2g}")
        advice = f"nondet_tol={advised:g} leaves a margin"
    return evidence.finding(
        Kind.NOT_REENTRANT,
        _severity(evidence, observed),
        observed,
        f"backward passes of one graph differ by up to {seen:.2g} in {runs.count} runs, "
        f"against nondet_tol={allowed:g}; {advice}",
        max_abs=seen,
        nondet_tol=advised,
    )


def _severity(evidence: CheckEvidence, observed: Observed) -> Severity:
    flags = evidence.context.configs[observed.config]
    promised = flags.get("deterministic") and not flags.get("warn_only")
    return Severity.ERROR if promised else Severity.WARNING
