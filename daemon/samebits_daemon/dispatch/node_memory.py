"""How much memory a node has and has left: the machine's, or its cgroup's if that has less."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_RAY_THRESHOLD = 0.95  # Ray's default


@dataclass(frozen=True)
class _Layout:
    """One version of cgroups."""

    mount: str
    limit: str
    usage: str
    cache: tuple[str, str]  # in memory.stat: what the kernel would drop before it killed


_V1 = _Layout(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_V2 = _Layout("sys/fs/cgroup", "memory.max", "memory.current", ("inactive_file", "active_file"))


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
        """The bytes that can still be had before the threshold."""
        available = 1024 * _table(self._root / "proc/meminfo").get("MemAvailable", self._machine)
        uses = [(self._machine, self._machine - available)]
        for folder, layout, limit in self._cgroups:
            with suppress(OSError, ValueError):
                stat = _table(folder / "memory.stat")
                cache = sum(stat.get(name, 0) for name in layout.cache)
                uses.append((limit, int((folder / layout.usage).read_text()) - cache))
        return min(int(self._threshold * limit) - used for limit, used in uses)

    def kernel_kills(self) -> int:
        """How many processes the kernel has killed for want of memory."""
        with suppress(OSError):
            return _table(self._root / "proc/vmstat").get("oom_kill", 0)
        return 0

    def _limited(self) -> Iterator[tuple[Path, _Layout, int]]:
        """Our cgroup and those above it. A container may see its own at the mount's top."""
        try:
            lines = (self._root / "proc/self/cgroup").read_text(errors="replace").splitlines()
        except OSError:
            return
        for line in lines:
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            layout = _V1 if controllers else _V2
            own = Path(name.lstrip("/"))
            for folder in (self._root / layout.mount / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # no limit is spelt "max"
                    yield folder, layout, int((folder / layout.limit).read_text())


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
