"""Lists the MIG slices of NVIDIA cards. A process sees only some of them, so torch cannot."""

import re
from collections.abc import Mapping

from samebits_daemon.dispatch.node.nvidia_smi import nvidia_smi


def cards_and_slices(environment: Mapping[str, str]) -> list[str]:
    """Return the uuids of the slices and undivided cards in the node's mask.

    Empty if there is no slice among them.
    """
    cards: dict[str, list[str]] = {}
    slices: list[str] = []
    for uuid in re.findall(r"\(UUID: (\S+)\)", nvidia_smi(environment, "-L")):
        if uuid.startswith("MIG-"):
            slices.append(uuid)
        else:
            cards[uuid] = slices = []
    names = {uuid: parts or [uuid] for uuid, parts in cards.items()}
    numbered = {str(number): parts for number, parts in enumerate(names.values())}
    names |= {part: [part] for parts in cards.values() for part in parts}

    found: list[str] = []
    for entry in environment.get("CUDA_VISIBLE_DEVICES", ",".join(cards)).split(","):
        entry = entry.strip()
        begun = [parts for uuid, parts in names.items() if entry and uuid.startswith(entry)]
        if entry not in numbered and len(begun) != 1:
            break  # as CUDA does
        found += numbered.get(entry) or begun[0]
    return list(dict.fromkeys(found)) if any(each.startswith("MIG-") for each in found) else []
