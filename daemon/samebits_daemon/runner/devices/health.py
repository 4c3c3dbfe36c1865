"""Checks the device after each task for delayed errors, a broken context, and exhausted memory."""

import gc
import re
from contextlib import suppress

import torch
from msgspec.structs import replace

from samebits.records import Status
from samebits_daemon.messages import Result
from samebits_daemon.torch_core.failures import classify

_OUT_OF_MEMORY = "out of memory"
# Libraries that allocate memory without torch have their own messages.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC_FAILED|AllocFailed|OUT_OF_(DEVICE|HOST)_MEMORY"
)
# After these errors a synchronize may succeed, and the next result may still be wrong.
_POISON = re.compile(r"AcceleratorError|DEVICE_LOST|device-side assert|illegal memory access")


def synchronised(device: torch.device, result: Result) -> Result:
    """Waits for the device, and returns the task's final result.

    Call it outside any `except` block, so that the task's tensors can be freed.
    """
    try:
        _call(device, "synchronize")
    except Exception as error:
        # A fault is an error even where the task ended in a harmless way before it showed.
        reason = result.reason if result.status is Status.ERROR else classify(error)[1]
        return Result(Status.ERROR, reason, result.seconds, retire=True)
    if result.status is not Status.ERROR:
        return result
    if _NO_MEMORY.search(result.reason):
        if not result.reason.startswith(_OUT_OF_MEMORY):
            result = replace(result, reason=f"{_OUT_OF_MEMORY}: {result.reason}")
        return result if _free_memory(device) else replace(result, retire=True)
    return replace(result, retire=True) if _POISON.search(result.reason) else result


def device_memory(device: torch.device) -> int:
    """A card's bytes of memory. 0 for a CPU, or if its backend does not say."""
    with suppress(Exception):
        return int(torch.get_device_module(device).get_device_properties(device).total_memory)
    return 0


def _free_memory(device: torch.device) -> bool:
    gc.collect()  # a traceback's frames hold their tensors in a cycle
    try:
        _call(device, "empty_cache")
    except Exception:
        return False
    return True


def _call(device: torch.device, name: str) -> None:
    """A backend from outside torch need not have the function."""
    if device.type != "cpu" and (function := getattr(torch.get_device_module(device), name, None)):
        function()
