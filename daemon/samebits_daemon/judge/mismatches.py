"""Compares devices with each other, and configs with each other.

Each is held against one anchor, so the work grows with the devices and not with their pairs.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from samebits.records import Finding, Kind, Severity
from samebits_daemon.judge.accuracy import Accuracy
from samebits_daemon.judge.docket import Docket
from samebits_daemon.judge.lowering import explained_by
from samebits_daemon.judge.repeats import above_noise
from samebits_daemon.judge.units import Score, Standing, allowing_for_choices, score
from samebits_daemon.model.evidence import Observed

Key = TypeVar("Key", bound=Hashable)


def config_mismatches(docket: Docket, accuracy: Accuracy) -> Iterator[Finding]:
    if docket.case.random:
        return
    first = next(iter(docket.setting.configs))
    for on_device in _grouped(docket.ok, lambda each: each.device).values():
        anchor = next((each for each in on_device if each.config == first), None)
        for observed in on_device if anchor else ():
            if anchor and (gap := _gap(docket, observed, anchor, (observed, anchor))):
                beyond = gap.standing is Standing.BEYOND
                claim = f"it differs from the result under {first} {gap.amount()}: "
                claim += gap.against_limit()
                if beyond and (flag := _lowered_by(accuracy, observed, anchor)):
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
    for in_config in _grouped(docket.ok, lambda each: each.config).values():
        groups = _grouped(in_config, lambda each: devices[each.device].peer_group).values()
        # Peers that agree form a camp, and the largest camp speaks for its group.
        camps = [(peers, _camps(peers)) for peers in groups]
        anchor_peers, anchor = camps[0][0], camps[0][1][0][0]
        for peers, (largest, *others) in camps:
            for camp in others:
                if gap := _gap(docket, camp[0], largest[0], peers):
                    yield _device_finding(docket, accuracy, camp, largest[0], gap, peers=True)
            if peers is anchor_peers or docket.case.random:
                continue
            if gap := _gap(docket, largest[0], anchor, [*peers, *anchor_peers]):
                yield _device_finding(docket, accuracy, largest, anchor, gap, peers=False)


def _camps(peers: Sequence[Observed]) -> list[list[Observed]]:
    return sorted(
        _grouped(peers, lambda each: each.runs.digests[0]).values(), key=len, reverse=True
    )


def _gap(
    docket: Docket, observed: Observed, anchor: Observed, witnesses: Iterable[Observed]
) -> Score | None:
    """None if they agree, or if a race that the witnesses showed accounts for the difference."""
    if observed.runs.digests[0] == anchor.runs.digests[0]:
        return None
    gap = score(docket, observed.runs.comparable[0], anchor.runs.comparable[0])
    gap = allowing_for_choices(docket, gap, observed, anchor)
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
    who = f"it and {len(camp) - 1} of its peers differ" if camp[1:] else "it differs"
    claim = f"{who} from {anchor.device} {gap.amount()}: {gap.against_limit()}"
    severity = Severity.ERROR if gap.standing is Standing.BEYOND else Severity.INFO
    if peers and not _tuned(docket, observed):
        claim += ". The two are peers, and should agree bit for bit"
        severity = Severity.WARNING if severity is Severity.INFO else severity
    elif severity is Severity.ERROR and (flag := _lowered_by(accuracy, observed, anchor)):
        severity, claim = Severity.WARNING, f"{claim}. {explained_by(flag)}"
    devices = (*(each.device for each in camp), anchor.device)
    return docket.finding(
        Kind.DEVICE_MISMATCH, severity, observed, claim, devices=devices, **gap.figures
    )


def _tuned(docket: Docket, observed: Observed) -> bool:
    """Whether its kernels may have been chosen by timing, and so otherwise than a peer's."""
    flags = docket.setting.read_back.get((observed.device, observed.config), {})
    families = docket.case.traits.families if docket.case.traits else ()
    miopen = docket.setting.devices[observed.device].vendor == "amd"
    searches = flags.get("cudnn_benchmark") or (miopen and not flags.get("miopen_immediate"))
    return bool(
        flags.get("compile")
        or (searches and "conv" in families)
        or (flags.get("tunableop") and "matmul" in families)
    )


def _lowered_by(accuracy: Accuracy, *sides: Observed) -> str:
    """The flag to blame, if every side that is beyond rounding has one."""
    flags = [accuracy.lowered_by(side) for side in sides if accuracy.fails(side)]
    return flags[0] if flags and all(flags) else ""


def _grouped(
    observations: Iterable[Observed], key: Callable[[Observed], Key]
) -> dict[Key, list[Observed]]:
    groups = defaultdict(list)
    for observed in observations:
        groups[key(observed)].append(observed)
    return groups
