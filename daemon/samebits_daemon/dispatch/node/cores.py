"""How many CPU runners a node can hold at once, so that each has its threads' cores to itself."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from samebits_daemon.dispatch.memory.cgroups import own_cgroups

VARIABLE = "SAMEBITS_CORES"


def usable_cores(environment: Mapping[str, str], root: Path = Path("/")) -> int:
    """The least of its affinity, its cgroups' quotas and the variable. Raises ValueError."""
    limits: list[float] = [len(os.sched_getaffinity(0)), *_quotas(root)]
    if text := environment.get(VARIABLE, "").strip():
        if not (text.isascii() and text.isdigit() and int(text)):
            raise ValueError(f"{VARIABLE} must be a whole number from 1 up, not {text!r}")
        limits.append(int(text))
    return max(1, math.floor(min(limits)))


def _quotas(root: Path) -> Iterator[float]:
    for folder, version in own_cgroups("cpu", root):
        files = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError):  # no quota is spelt "max", or -1
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                yield quota / period
