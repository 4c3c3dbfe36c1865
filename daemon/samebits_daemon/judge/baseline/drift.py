"""Compares a result with the one that an earlier sweep gave on the same inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from samebits.records import Check, Finding, Kind, Severity
from samebits_daemon.judge.baseline.pairing import Pair
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.peers import autotuning_off
from samebits_daemon.judge.rounding.rule import allowing_for_choices, comparable, score
from samebits_daemon.judge.rounding.scores import Doubt, Rating, Score, worst
from samebits_daemon.judge.rules.repeats import above_noise
from samebits_daemon.model.checks import GRADCHECKS
from samebits_daemon.model.findings import NO_VERDICT
from samebits_daemon.model.names import listed

_GRADIENTS_KEPT = f"{NO_VERDICT}, since of the gradients' checks only backward keeps its results"


@dataclass(frozen=True)
class Drift:
    finding: Finding
    unmeasured: bool = False  # no floor is stored, so it may be rounding or a fault


def moved(pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Yield the pairs of one case that may have drifted, going by their digests alone."""
    # The gradchecks keep only digests. Where the backward check already shows the change or a race,
    # leave them out.
    shown_by_backward = {
        (pair.now.config, pair.now.device)
        for pair in pairs
        if pair.now.check is Check.BACKWARD and (pair.racy or not _share_bits(pair))
    }
    for pair in pairs:
        if _share_bits(pair):
            continue
        if pair.now.check not in GRADCHECKS:
            if any(_differing(pair)):
                yield pair
        elif (pair.now.config, pair.now.device) not in shown_by_backward:
            yield pair


def _share_bits(pair: Pair) -> bool:
    now, then = pair.now.runs.digests, pair.then.runs.digests
    return now == then or not set(now).isdisjoint(then)


def _differing(pair: Pair) -> Iterator[tuple[str, str, str]]:
    """Yield the variant's name (or ""), the later result and the earlier result."""
    now, then = pair.now.runs, pair.then.runs
    if now.variants:
        earlier = {each.name: each.results for each in then.variants}
        for each in now.variants:
            if (results := earlier.get(each.name)) and set(results).isdisjoint(each.results):
                yield each.name, each.results[0], results[0]
    elif not (now.canonical and then.canonical):
        yield "", now.kept[0], then.kept[0]
    elif now.canonical != then.canonical:
        yield "", now.canonical, then.canonical


def drift(
    evidence: CheckEvidence, pair: Pair, baseline: str, changes: Sequence[str]
) -> Drift | None:
    """Judge a pair from `moved`. Return None if a race or an added output explains the change."""
    where = "" if pair.then.device == pair.now.device else f" on {pair.then.device}"
    since = (
        f"Changed since: {listed(changes, 4)}" if changes else "No change is known to explain it"
    )
    differs = f"differs from sweep {baseline}{where}"
    if evidence.check in GRADCHECKS:
        if pair.racy:
            return None
        claim = f"its gradient {differs}: {_GRADIENTS_KEPT}. {since}"
        return Drift(
            evidence.finding(Kind.DRIFT, Severity.WARNING, pair.now, claim, undecided=True)
        )

    gaps = [
        (_gap(evidence, pair, now, then), form)
        for form, now, then in _differing(pair)
        if not _only_gained_outputs(evidence, now, then)
    ]
    if not gaps:
        return None
    gap = worst(each for each, _ in gaps)
    form = next(name for each, name in gaps if each is gap)
    unmeasured = gap.doubt is Doubt.UNMEASURED
    at_worst = replace(gap, rating=Rating.BEYOND) if unmeasured else gap
    if pair.racy and not above_noise(evidence, at_worst, pair.now, pair.then, pair.racy):
        return None
    claim = f"{form or 'it'} {differs} {gap.amount()}: {gap.against_limit()}"
    severity = Severity.ERROR if gap.rating is Rating.BEYOND else Severity.WARNING
    autotuned = gap.rating is Rating.ROUNDING and bool(autotuning_off(evidence, pair.now))
    if at_worst.rating is Rating.BEYOND and 0 < gap.difference.max_abs <= 2 * pair.lowered_by:
        severity, unmeasured = Severity.WARNING, False
        claim += ". The lower precision that its flags ask for moves it as far"
    elif autotuned:
        claim += ". Its kernels may have been chosen by timing"
    found = evidence.finding(
        Kind.DRIFT,
        severity,
        pair.now,
        f"{claim}. {since}",
        variant=form,
        autotuned=autotuned,
        **gap.figures,
    )
    return Drift(found, unmeasured)


def _only_gained_outputs(evidence: CheckEvidence, now: str, then: str) -> bool:
    """Whether the outputs that both results have are the same bits."""
    return all(each.same_bits for each in comparable(evidence, now, then))


def _gap(evidence: CheckEvidence, pair: Pair, now: str, then: str) -> Score:
    gap = score(evidence, now, then)
    if retyped := _retyped(evidence, now, then, gap):
        return retyped
    if gap.doubt is Doubt.UNMEASURED and _beyond_own_errors(evidence, pair, gap):
        gap = replace(gap, rating=Rating.BEYOND, doubt="")
    return allowing_for_choices(evidence, gap, pair.now, pair.then)


def _retyped(evidence: CheckEvidence, now: str, then: str, gap: Score) -> Score | None:
    """Score a changed dtype as a fault. `distance` ignores it, since references are float64."""
    earlier = {each.output: each.dtype for each in evidence.context.distance(then, now)}
    for each in comparable(evidence, now, then):
        if earlier[each.output] != each.dtype:
            retyped = replace(each, index=(), remark=f"{each.dtype} for {earlier[each.output]}")
            return Score(retyped, gap.limit, Rating.BEYOND, float("inf"))
    return None


def _beyond_own_errors(evidence: CheckEvidence, pair: Pair, gap: Score) -> bool:
    """Whether the gap is larger than the two results' own errors against float64 can explain."""
    now, then = pair.now.error_units, pair.then.error_units
    if now is None or then is None or evidence.case.dtype in ("float64", "complex128"):
        return False
    unit = evidence.rounding(gap.difference.dtype).unit(gap.difference.scale, gap.floor)
    return gap.difference.max_abs > max(2 * (now + then), gap.limit) * unit
