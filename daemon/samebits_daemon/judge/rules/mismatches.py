"""Compares devices with each other, and configs with each other.

Each is compared with one anchor, so the work grows with the devices and not with their pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.peers import agreeing_groups, autotuning_off, grouped, peer_comparisons
from samebits_daemon.judge.rounding.lower_precision import explained_by, lowered_by
from samebits_daemon.judge.rounding.rule import allowing_for_choices, score
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.judge.rules.accuracy import Accuracy
from samebits_daemon.judge.rules.repeats import above_noise
from samebits_daemon.judge.suspects.finder import peer_gap
from samebits_daemon.model.evidence import Observed

_PEERS = "The two are peers, and should agree bit for bit"


def config_mismatches(evidence: CheckEvidence, accuracy: Accuracy) -> Iterator[Finding]:
    if evidence.case.only_among_peers:
        return
    first = next(iter(evidence.context.configs))
    for on_device in grouped(evidence.ok, lambda each: each.device).values():
        anchor = next((each for each in on_device if each.config == first), None)
        for observed in on_device if anchor else ():
            if anchor and (gap := _gap(evidence, observed, anchor, (observed, anchor))):
                beyond = gap.rating is Rating.BEYOND
                claim = f"it differs from the result under {first} {gap.amount()}: "
                claim += gap.against_limit()
                if beyond and (flag := _lowered_by(evidence, accuracy, observed, anchor)):
                    claim += f". {explained_by(flag)}"
                yield evidence.finding(
                    Kind.CONFIG_MISMATCH,
                    Severity.WARNING if beyond else Severity.INFO,
                    observed,
                    claim,
                    other_config=first,
                    **gap.figures,
                )


def device_mismatches(evidence: CheckEvidence, accuracy: Accuracy) -> Iterator[Finding]:
    devices = evidence.context.devices
    reference_group = next(iter(devices.values())).peer_group
    for in_config in grouped(evidence.ok, lambda each: each.config).values():
        groups = grouped(in_config, lambda each: devices[each.device].peer_group)
        # If the reference device is a suspect or has no result, one of its peers replaces it.
        anchor_peers = groups.get(reference_group) or next(iter(groups.values()))
        # Peers that agree form a group. The largest group represents its kind of device.
        anchors = [group[0] for group in agreeing_groups(anchor_peers)]
        anchor = anchors[0]
        for peers in groups.values():
            largest, *others = agreeing_groups(peers)
            for group in others:
                if gap := _gap(evidence, group[0], largest[0], peers):
                    yield _device_finding(evidence, accuracy, group, largest[0], gap, peers=True)
            if evidence.case.only_among_peers or any(
                largest[0].runs.digests == a.runs.digests for a in anchors
            ):
                continue
            if gap := _gap(evidence, largest[0], anchor, [*peers, *anchor_peers]):
                yield _device_finding(evidence, accuracy, largest, anchor, gap, peers=False)


def peer_mismatches(evidence: CheckEvidence) -> Iterator[Finding]:
    """Finds peers that disagree, under the checks that do not compare different kinds of device."""
    for comparison in peer_comparisons(evidence):
        if comparison.unsteady or comparison.autotuning_off:
            continue
        anchor = comparison.agreeing_groups[0][0]
        for group in comparison.agreeing_groups[1:]:
            gap = peer_gap(evidence, group[0], anchor)
            amount = gap.amount() if gap else "in its gradients"
            yield evidence.finding(
                Kind.DEVICE_MISMATCH,
                Severity.WARNING,
                group[0],
                f"{_who(group)} from {anchor.device} {amount}. {_PEERS}",
                devices=(*(each.device for each in group), anchor.device),
                **(gap.figures if gap else {}),
            )


def _who(group: Sequence[Observed]) -> str:
    return f"it and {len(group) - 1} of its peers differ" if group[1:] else "it differs"


def _gap(
    evidence: CheckEvidence, observed: Observed, anchor: Observed, others: Iterable[Observed]
) -> Score | None:
    """None if they agree, or if a race seen in `others` can explain the difference."""
    if observed.runs.digests[0] == anchor.runs.digests[0]:
        return None
    gap = _between(evidence, anchor, observed)
    racy = next((each for each in others if not each.runs.steady), None)
    return gap if racy is None or above_noise(evidence, gap, observed, anchor, racy) else None


def _device_finding(
    evidence: CheckEvidence,
    accuracy: Accuracy,
    group: Sequence[Observed],
    anchor: Observed,
    gap: Score,
    *,
    peers: bool,
) -> Finding:
    observed = group[0]
    claim = f"{_who(group)} from {anchor.device} {gap.amount()}: {gap.against_limit()}"
    severity = Severity.ERROR if gap.rating is Rating.BEYOND else Severity.INFO
    if peers and not autotuning_off(evidence, observed):
        claim += f". {_PEERS}"
        severity = Severity.WARNING if severity is Severity.INFO else severity
    elif severity is Severity.ERROR and (flag := _lowered_by(evidence, accuracy, observed, anchor)):
        severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
    devices = (*(each.device for each in group), anchor.device)
    return evidence.finding(
        Kind.DEVICE_MISMATCH, severity, observed, claim, devices=devices, **gap.figures
    )


def _lowered_by(evidence: CheckEvidence, accuracy: Accuracy, one: Observed, other: Observed) -> str:
    """The flag that explains why the two differ beyond rounding, or ""."""
    if flags := [accuracy.lowered_by(side) for side in (one, other) if accuracy.fails(side)]:
        return flags[0] if all(flags) else ""
    # No float64 reference says which side is off, so each is tried against the other.
    return lowered_by(evidence, one, partial(_between, evidence, other)) or lowered_by(
        evidence, other, partial(_between, evidence, one)
    )


def _between(evidence: CheckEvidence, anchor: Observed, observed: Observed) -> Score:
    gap = score(evidence, observed.runs.comparable[0], anchor.runs.comparable[0])
    return allowing_for_choices(evidence, gap, observed, anchor)
