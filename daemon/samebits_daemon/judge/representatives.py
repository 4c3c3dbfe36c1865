"""In a sound fleet peers give the same runs, and one of them can be judged for all."""

from dataclasses import replace

from msgspec import structs

from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.model.evidence import Observed


def representatives(evidence: CheckEvidence) -> CheckEvidence | None:
    """With one observation for each config and peer group. None if any peers differ.

    Where it gives no finding, the whole evidence gives none. It shares the evidence's wants.
    """
    groups = evidence.context.groups
    ran = [each for each in evidence.observations if each.runs.count]
    distinct = {(each.config, groups[each.device], each.status, each.runs): each for each in ran}
    chosen: dict[tuple[str, str], Observed] = {}
    devices: dict[str, str] = {}  # the same under every config, since configs are compared on one
    for (config, group, *_), observed in distinct.items():
        if (config, group) in chosen:
            return None
        device = devices.setdefault(group, observed.device)
        chosen[config, group] = structs.replace(observed, device=device)
    return replace(evidence, observations=list(chosen.values()))
