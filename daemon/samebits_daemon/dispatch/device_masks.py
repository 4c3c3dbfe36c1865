"""The variables that decide which cards a process sees."""

import re
from collections.abc import Mapping

from samebits.records import Device
from samebits_daemon.dispatch.device_ids import hardware_id

_CUDA, _HIP, _ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_LEVEL_ZERO, _SYCL = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"
MASK_VARIABLES = (_CUDA, _HIP, _ROCR, _LEVEL_ZERO, _SYCL)

# HIP and Level Zero treat an empty mask as no mask. torch counts Intel's cards without SYCL, so
# Level Zero gets a number that no card has.
NO_CARD = {_CUDA: "", _HIP: "-1", _SYCL: "*:cpu", _LEVEL_ZERO: "127"}


def mask_for(device: Device, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make only this device visible, within the node's own masks."""
    if device.vendor == "cpu":
        return dict(NO_CARD)
    if device.vendor == "nvidia" and device.uuid and hardware_id(device).endswith(device.uuid):
        return uuid_mask(device.uuid)  # a MIG slice has no number, and changes those of the others
    return card_mask(device.vendor, _number(device), environment)


def uuid_mask(uuid: str) -> dict[str, str]:
    """Return the variable that makes only one NVIDIA card or MIG slice visible."""
    return {_CUDA: uuid}


def card_mask(vendor: str, index: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make only one card visible. Empty for an unknown vendor."""
    if vendor == "nvidia":
        return {_CUDA: _pick(environment.get(_CUDA), index)}
    if vendor == "amd":
        # ROCr's mask is applied first and renumbers the cards, so it stays as it is.
        return dict.fromkeys((_HIP, _CUDA), _pick(_hip_mask(environment), index))
    if vendor == "intel":
        if selected := _sycl_indices(environment):
            return {_SYCL: f"level_zero:{_pick(selected, index)}"}
        return {_LEVEL_ZERO: _pick(environment.get(_LEVEL_ZERO), index)}
    return {}


def mask_entry(device: Device, environment: Mapping[str, str]) -> str:
    """Return the card's entry in the node's mask, or else its number. Ray uses the same ids."""
    number = _number(device)
    return next(iter(card_mask(device.vendor, number, environment).values()), str(number))


def cards_allowed(vendor: str, count: int, environment: Mapping[str, str]) -> int:
    """How many of a vendor's `count` cards the node's own masks let through."""
    if vendor == "nvidia":
        layers = [environment.get(_CUDA)]
    elif vendor == "amd":
        layers = [environment.get(_ROCR), _hip_mask(environment)]
    elif environment.get(_SYCL) and not re.search(
        r"(^|;)(level_zero|\*):(?!cpu)", environment[_SYCL]
    ):
        return 0
    else:
        layers = [environment.get(_LEVEL_ZERO) or None, _sycl_indices(environment)]
    for mask in layers:
        if mask is not None:
            count = min(count, _count_valid(mask, count))
    return count


def _number(card: Device) -> int:
    return int(card.torch_device.partition(":")[2] or 0)


def _hip_mask(environment: Mapping[str, str]) -> str | None:
    return environment.get(_HIP, environment.get(_CUDA))


def _sycl_indices(environment: Mapping[str, str]) -> str | None:
    match = re.fullmatch(r"level_zero:([\d.,]+)", environment.get(_SYCL, ""))
    return match[1] if match else None


def _pick(mask: str | None, index: int) -> str:
    if not mask:
        return str(index)
    entries = mask.split(",")
    if index >= len(entries):
        raise ValueError(f"the node's mask {mask!r} has no card number {index}")
    return entries[index].strip()


def _count_valid(mask: str, count: int) -> int:
    """Count the cards in a mask. Runtimes stop reading at the first entry that names no card."""
    cards = set()
    for entry in map(str.strip, mask.split(",")):
        card = entry.partition(".")[0]  # 0.1 is a tile of card 0
        if not (card.startswith(("GPU-", "MIG-")) or (card.isdecimal() and int(card) < count)):
            break
        cards.add(card)
    return len(cards)
