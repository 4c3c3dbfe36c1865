"""Saves time in a healthy fleet: where peers give the same runs, only one of them is judged."""

from dataclasses import replace

from msgspec import structs

from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.model.evidence import Observed


def representatives(evidence: CheckEvidence) -> CheckEvidence | None:
    """Keep one observation for each config and peer group. Return None if any peers differ.

    If the result gives no finding, the full evidence gives none either. The two share `needs`.
    """
    groups = evidence.context.groups
    ran = [each for each in evidence.in_short if each.runs.count]
    distinct = {(each.config, groups[each.device], each.status, each.runs): each for each in ran}
    chosen: dict[tuple[str, str], Observed] = {}
    # one device for all configs, since configs are compared on one device
    devices: dict[str, str] = {}
    for (config, group, *_), observed in distinct.items():
        if (config, group) in chosen:
            return None
        device = devices.setdefault(group, observed.device)
        chosen[config, group] = structs.replace(observed, device=device)
    return replace(evidence, observations=list(chosen.values()), cohorts=None)
