"""How much memory a node has and has left: the machine's, or its cgroup's if that has less."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from samebits_daemon.dispatch.memory.cgroups import own_cgroups

_RAY_THRESHOLD = 0.95  # Ray's default
_AVAILABLE = re.compile(rb"MemAvailable:\s*(\d+)")


@dataclass(frozen=True)
class _Layout:
    """The file names in one version of cgroups."""

    limit: str
    usage: str
    cache: tuple[str, str]  # keys in memory.stat for memory that the kernel can reclaim


_V1 = _Layout(
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_V2 = _Layout("memory.max", "memory.current", ("inactive_file", "active_file"))


def ray_threshold(environment: Mapping[str, str]) -> float:
    """The share of memory in use at which a raylet with this environment kills its workers."""
    if environment.get("RAY_memory_monitor_refresh_ms") == "0":
        return 1.0
    with suppress(ValueError):
        if 0 < (share := float(environment.get("RAY_memory_usage_threshold", ""))) <= 1:
            return share
    return _RAY_THRESHOLD


class NodeMemory:
    """`threshold` is the share in use at which something else starts killing processes."""

    def __init__(self, threshold: float = 1.0, root: Path = Path("/")) -> None:
        self._threshold, self._root = threshold, root
        self._machine = 1024 * _table(root / "proc/meminfo")["MemTotal"]
        self._cgroups = [each for each in self._limited() if each[2] < self._machine]
        self.total = min([self._machine, *(limit for _, _, limit in self._cgroups)])

    def left(self) -> int:
        """Return the bytes that are still available below the threshold."""
        found = _AVAILABLE.search((self._root / "proc/meminfo").read_bytes())
        available = 1024 * int(found[1]) if found else self._machine
        uses = [(self._machine, self._machine - available)]
        for folder, layout, limit in self._cgroups:
            with suppress(OSError, ValueError):
                stat = _table(folder / "memory.stat")
                cache = sum(stat.get(name, 0) for name in layout.cache)
                uses.append((limit, int((folder / layout.usage).read_text()) - cache))
        return min(int(self._threshold * limit) - used for limit, used in uses)

    def kernel_kills(self) -> int:
        """How many processes the kernel's OOM killer has killed."""
        with suppress(OSError):
            return _table(self._root / "proc/vmstat").get("oom_kill", 0)
        return 0

    def _limited(self) -> Iterator[tuple[Path, _Layout, int]]:
        for folder, version in own_cgroups("memory", self._root):
            layout = _V1 if version == 1 else _V2
            with suppress(OSError, ValueError):  # "max" means no limit
                yield folder, layout, int((folder / layout.limit).read_text())


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
