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
    """Changes whenever a process starts, and is far cheaper than listing them. Empty if unknown."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/ns_last_pid").read_bytes()
    return b""


class ProcessTree:
    """Goes by descent as well as by group: ninja gives each compiler a group of its own."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self._born = {leader: _stat(leader)[2]}  # by pid; a pid that is used again is another's

    def adopt(self, newcomers: Iterable[int]) -> None:
        """Take in those of these processes that belong, and forget the members that have gone."""
        born = {pid: when for pid, when in self._born.items() if _stat(pid)[2] == when}
        stats = {pid: _stat(pid) for pid in newcomers}
        for pid in sorted(stats, key=lambda pid: (stats[pid][2], pid)):  # parents first
            parent, group, when = stats[pid]
            if parent in born or group == self.leader:
                born[pid] = when
        self._born = born

    def resident(self) -> int:
        """Quick, but counts a page again for each forked process that shares it."""
        return sum(_bytes(pid, "status", _RESIDENT) for pid in self._born)

    def held(self) -> int:
        """Counts each page once. The kernel walks the page tables for it."""
        if len(self._born) == 1:
            return self.resident()
        return sum(
            _bytes(pid, "smaps_rollup", _PROPORTIONAL) or _bytes(pid, "status", _RESIDENT)
            for pid in self._born
        )

    def kill(self) -> None:
        for pid, when in self._born.items():
            if when >= 0 and _stat(pid)[2] == when:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)


def _stat(pid: int) -> tuple[int, int, int]:
    """Its parent, its group and when it started; each -1 if it has gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[1]), int(fields[2]), int(fields[19])
    except (OSError, IndexError):
        return -1, -1, -1


def _bytes(pid: int, file: str, names: tuple[bytes, ...]) -> int:
    """0 unless the file can be read and has the first name, which an old kernel's may lack."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_bytes()
    except OSError:
        return 0
    values = [text.partition(b"\n%b:" % name)[2].split(maxsplit=1) for name in names]
    return 1024 * sum(int(value[0]) for value in values if value) if values[0] else 0
