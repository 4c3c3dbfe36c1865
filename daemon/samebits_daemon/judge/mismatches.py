"""Compares devices with each other, and configs with each other.

Each is held against one anchor, so the work grows with the devices and not with their pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.accuracy import Accuracy
from samebits_daemon.judge.docket import Docket
from samebits_daemon.judge.lowering import explained_by, lowered_by
from samebits_daemon.judge.peers import camps, grouped, panels, untuning
from samebits_daemon.judge.repeats import above_noise
from samebits_daemon.judge.scores import Score, Standing
from samebits_daemon.judge.suspects import peer_gap
from samebits_daemon.judge.units import allowing_for_choices, score
from samebits_daemon.model.evidence import Observed

_PEERS = "The two are peers, and should agree bit for bit"


def config_mismatches(docket: Docket, accuracy: Accuracy) -> Iterator[Finding]:
    if docket.case.random:
        return
    first = next(iter(docket.setting.configs))
    for on_device in grouped(docket.ok, lambda each: each.device).values():
        anchor = next((each for each in on_device if each.config == first), None)
        for observed in on_device if anchor else ():
            if anchor and (gap := _gap(docket, observed, anchor, (observed, anchor))):
                beyond = gap.standing is Standing.BEYOND
                claim = f"it differs from the result under {first} {gap.amount()}: "
                claim += gap.against_limit()
                if beyond and (flag := _lowered_by(docket, accuracy, observed, anchor)):
                    claim += f". {explained_by(flag)}"
                yield docket.finding(
                    Kind.CONFIG_MISMATCH,
                    Severity.WARNING if beyond else Severity.INFO,
                    observed,
                    claim,
                    other_config=first,
                    **gap.figures,
                )


def device_mismatches(docket: Docket, accuracy: Accuracy) -> Iterator[Finding]:
    devices = docket.setting.devices
    reference_group = next(iter(devices.values())).peer_group
    for in_config in grouped(docket.ok, lambda each: each.config).values():
        groups = grouped(in_config, lambda each: devices[each.device].peer_group)
        # Where the reference device is a suspect, or has a gap, a peer stands in for it.
        anchor_peers = groups.get(reference_group) or next(iter(groups.values()))
        # Peers that agree form a camp, and the largest camp speaks for its group.
        anchors = [camp[0] for camp in camps(anchor_peers)]
        anchor = anchors[0]
        for peers in groups.values():
            largest, *others = camps(peers)
            for camp in others:
                if gap := _gap(docket, camp[0], largest[0], peers):
                    yield _device_finding(docket, accuracy, camp, largest[0], gap, peers=True)
            if docket.case.random or any(
                largest[0].runs.digests == a.runs.digests for a in anchors
            ):
                continue
            if gap := _gap(docket, largest[0], anchor, [*peers, *anchor_peers]):
                yield _device_finding(docket, accuracy, largest, anchor, gap, peers=False)


def peer_mismatches(docket: Docket) -> Iterator[Finding]:
    """Under the checks that compare nothing else between devices."""
    for panel in panels(docket):
        if panel.unsteady or panel.untuning:
            continue
        anchor = panel.camps[0][0]
        for camp in panel.camps[1:]:
            gap = peer_gap(docket, camp[0], anchor)
            amount = gap.amount() if gap else "in its gradients"
            yield docket.finding(
                Kind.DEVICE_MISMATCH,
                Severity.WARNING,
                camp[0],
                f"{_who(camp)} from {anchor.device} {amount}. {_PEERS}",
                devices=(*(each.device for each in camp), anchor.device),
                **(gap.figures if gap else {}),
            )


def _who(camp: Sequence[Observed]) -> str:
    return f"it and {len(camp) - 1} of its peers differ" if camp[1:] else "it differs"


def _gap(
    docket: Docket, observed: Observed, anchor: Observed, witnesses: Iterable[Observed]
) -> Score | None:
    """None if they agree, or if a race that the witnesses showed accounts for the difference."""
    if observed.runs.digests[0] == anchor.runs.digests[0]:
        return None
    gap = _between(docket, anchor, observed)
    racy = next((each for each in witnesses if not each.runs.steady), None)
    return gap if racy is None or above_noise(docket, gap, observed, anchor, racy) else None


def _device_finding(
    docket: Docket,
    accuracy: Accuracy,
    camp: Sequence[Observed],
    anchor: Observed,
    gap: Score,
    *,
    peers: bool,
) -> Finding:
    observed = camp[0]
    claim = f"{_who(camp)} from {anchor.device} {gap.amount()}: {gap.against_limit()}"
    severity = Severity.ERROR if gap.standing is Standing.BEYOND else Severity.INFO
    if peers and not untuning(docket, observed):
        claim += f". {_PEERS}"
        severity = Severity.WARNING if severity is Severity.INFO else severity
    elif severity is Severity.ERROR and (flag := _lowered_by(docket, accuracy, observed, anchor)):
        severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
    devices = (*(each.device for each in camp), anchor.device)
    return docket.finding(
        Kind.DEVICE_MISMATCH, severity, observed, claim, devices=devices, **gap.figures
    )


def _lowered_by(docket: Docket, accuracy: Accuracy, one: Observed, other: Observed) -> str:
    """The flag that explains why the two differ beyond rounding, or ""."""
    if flags := [accuracy.lowered_by(side) for side in (one, other) if accuracy.fails(side)]:
        return flags[0] if all(flags) else ""
    # No float64 reference says which side is off, so each is tried against the other.
    return lowered_by(docket, one, partial(_between, docket, other)) or lowered_by(
        docket, other, partial(_between, docket, one)
    )


def _between(docket: Docket, anchor: Observed, observed: Observed) -> Score:
    gap = score(docket, observed.runs.comparable[0], anchor.runs.comparable[0])
    return allowing_for_choices(docket, gap, observed, anchor)
