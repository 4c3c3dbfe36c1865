"""Counts the cores that a node's runners may use."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from samebits_daemon.dispatch.memory.cgroups import own_cgroups

VARIABLE = "SAMEBITS_CORES"


def usable_cores(environment: Mapping[str, str], root: Path = Path("/")) -> int:
    """Return the smallest of the CPU affinity, the cgroup quotas and SAMEBITS_CORES.

    Raises ValueError if that variable is invalid.
    """
    limits: list[float] = [len(os.sched_getaffinity(0)), *_quotas(root)]
    if text := environment.get(VARIABLE, "").strip():
        if not (text.isascii() and text.isdigit() and int(text)):
            raise ValueError(f"{VARIABLE} must be a whole number from 1 up, not {text!r}")
        limits.append(int(text))
    return max(1, math.floor(min(limits)))


def _quotas(root: Path) -> Iterator[float]:
    for folder, version in own_cgroups("cpu", root):
        files = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError):  # "max" or -1 means no quota
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                yield quota / period
