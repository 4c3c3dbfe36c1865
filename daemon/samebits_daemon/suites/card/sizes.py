"""How large the `card` suite is on a device, and which dtypes the device can multiply."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import torch

_LEAST_SIDE = 4096
_TILE = 256  # the largest side of the output that one compute unit takes at a time
_TILES_FOR_A_UNIT = 4
_HOST_SIDE = 1024
# Without matrix units, a CPU multiplies types under 32 bits many times more slowly.
_NARROW_HOST_SIDE = 256
_MIB = 1 << 20
_WALKED_SHARE = 0.9
_AMD_INT8 = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")  # those that hipBLASLt serves
_AMD_FP8 = {"float8_e4m3fnuz": ("gfx94",), "float8_e4m3fn": ("gfx95", "gfx120")}


class Blocks(NamedTuple):
    number: int
    size: int  # in bytes


def _card(device: torch.device) -> Any:
    """Its properties. None for a CPU, and for a backend that does not say how much it can hold."""
    ask = getattr(torch.get_device_module(device), "get_device_properties", None)
    card = ask(device.index) if ask else None
    return card if getattr(card, "total_memory", 0) else None


def is_card(device: torch.device) -> bool:
    return _card(device) is not None


def side_for(device: torch.device, dtype: torch.dtype) -> int:
    """The side of a square product. Peers must agree on it, so free memory plays no part."""
    if (card := _card(device)) is None:
        return _HOST_SIDE if dtype.itemsize >= 4 else _NARROW_HOST_SIDE
    units = getattr(card, "multi_processor_count", 0) or getattr(card, "gpu_subslice_count", 1)
    side = _TILE * math.sqrt(_TILES_FOR_A_UNIT * units)
    return _LEAST_SIDE * math.ceil(side / _LEAST_SIDE)


def blocks_to_walk(device: torch.device) -> Blocks:
    """Most of a card's free memory. Of the host's, which others need, more than its caches hold."""
    card = _card(device)
    if not card or any(getattr(card, name, 0) for name in ("is_integrated", "is_integrated_gpu")):
        return Blocks(16, 16 * _MIB)
    free, size = card.total_memory // 2, 128 * _MIB
    with suppress(AttributeError, RuntimeError):  # some of Intel's cards cannot tell
        free = torch.get_device_module(device).mem_get_info(device)[0]
    # Comparing a block takes memory too.
    return Blocks(max(1, int(_WALKED_SHARE * free) // size - 4), size)


def lacks_tf32(device: torch.device) -> str:
    if device.type == "xpu":
        has = _card(device).has_subgroup_matrix_multiply_accumulate
    else:
        has = device.type == "cuda" and torch.cuda.is_tf32_supported()
    return "" if has else "this device has no TF32"


def lacks_products_in(dtype: str, device: torch.device) -> str:
    """Why it cannot multiply an 8-bit type, which torch would report as any other error."""
    is_fp8 = dtype.startswith("float8")
    if device.type == "cpu" or not (is_fp8 or dtype == "int8"):
        return ""
    if device.type != "cuda":
        has = not is_fp8
    elif torch.version.hip:
        has = _card(device).gcnArchName.startswith(_AMD_FP8.get(dtype, _AMD_INT8))
    else:
        least = (8, 9) if is_fp8 else (7, 0)
        has = (_card(device).major, _card(device).minor) >= least and not dtype.endswith("fnuz")
    return "" if has else f"this device has no products in {dtype}"
