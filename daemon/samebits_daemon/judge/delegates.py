"""In a sound fleet peers give the same runs, and one of them can be judged for all."""

from dataclasses import replace

from msgspec import structs

from samebits_daemon.judge.docket import Docket
from samebits_daemon.model.evidence import Observed


def delegated(docket: Docket) -> Docket | None:
    """With one observation for each config and peer group. None if any peers differ.

    Where it gives no finding, the whole docket gives none. It shares the docket's wants.
    """
    groups = docket.setting.groups
    ran = [each for each in docket.observations if each.runs.count]
    distinct = {(each.config, groups[each.device], each.status, each.runs): each for each in ran}
    delegates: dict[tuple[str, str], Observed] = {}
    devices: dict[str, str] = {}  # the same under every config, since configs are compared on one
    for (config, group, *_), observed in distinct.items():
        if (config, group) in delegates:
            return None
        device = devices.setdefault(group, observed.device)
        delegates[config, group] = structs.replace(observed, device=device)
    return replace(docket, observations=list(delegates.values()))
