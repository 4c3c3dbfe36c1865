"""A runner and the processes that it started, and the host memory that they hold."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Mapped files are left out: the kernel can drop them, and a GPU's own memory is mapped like one.
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208  (speed)


def newest_pid() -> bytes:
    """Return the last pid given out, a cheap way to notice new processes. Empty if unknown."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/ns_last_pid").read_bytes()
    return b""


class ProcessTree:
    """Follows parents as well as the process group, since ninja gives each compiler a new group."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self._start_times = {leader: _stat(leader)[2]}  # start times by pid, to detect a reused pid

    def adopt(self, new_pids: Iterable[int]) -> None:
        """Add the new processes that belong to the tree, and drop those that have exited."""
        start_times = {
            pid: when for pid, when in self._start_times.items() if _stat(pid)[2] == when
        }
        stats = {pid: _stat(pid) for pid in new_pids}
        for pid in sorted(stats, key=lambda pid: (stats[pid][2], pid)):  # parents first
            parent, group, when = stats[pid]
            if parent in start_times or group == self.leader:
                start_times[pid] = when
        self._start_times = start_times

    def resident(self) -> int:
        """Return the memory in bytes. Fast, but counts a shared page once for each process."""
        return sum(_bytes(pid, "status", _RESIDENT) for pid in self._start_times)

    def held(self) -> int:
        """Return the memory in bytes, counting each page once. Slow: it walks the page tables."""
        # One process may map its converted inputs several times.
        if len(self._start_times) == 1 and not _bytes(self.leader, "status", (b"RssShmem",)):
            return self.resident()
        return sum(
            _bytes(pid, "smaps_rollup", _PROPORTIONAL) or _bytes(pid, "status", _RESIDENT)
            for pid in self._start_times
        )

    def kill(self) -> None:
        for pid, when in self._start_times.items():
            if when >= 0 and _stat(pid)[2] == when:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)


def _stat(pid: int) -> tuple[int, int, int]:
    """Return the process's parent, group and start time, or -1 for each if it has exited."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[1]), int(fields[2]), int(fields[19])
    except (OSError, IndexError):
        return -1, -1, -1


def _bytes(pid: int, file: str, names: tuple[bytes, ...]) -> int:
    """Sum these fields of a /proc file. Return 0 if the first is missing, as on old kernels."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_bytes()
    except OSError:
        return 0
    values = [text.partition(b"\n%b:" % name)[2].split(maxsplit=1) for name in names]
    return 1024 * sum(int(value[0]) for value in values if value) if values[0] else 0
