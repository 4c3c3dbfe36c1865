"""Kills a runner that exceeds its memory limit, or that is about to exhaust its node.

It polls, because the kernel cannot enforce the limit for us. CUDA and ROCm reserve far more address
space than they use, which RLIMIT_AS refuses, and few nodes let us create cgroups.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

from samebits_daemon.dispatch.memory.node_memory import NodeMemory
from samebits_daemon.dispatch.memory.process_tree import ProcessTree, all_pids, newest_pid

GIB = 1 << 30
DEFAULT_SHARE = 0.5
TICK_SECONDS = 0.05
_RECOUNT_SECONDS = 1.0
# A node is short of memory when less is free than this margin, and less than a runner holds.
_MARGIN_SHARE, _LEAST_MARGIN = 0.03, GIB // 4


class MemoryLimit:
    """One runner's memory limit and use."""

    def __init__(self, processes: ProcessTree, limit: int, kernel_kills: int) -> None:
        self.processes, self.limit, self.kernel_kills = processes, limit, kernel_kills
        self.kill_reason = ""  # why the watchdog killed it
        self.evicted = False  # whether it was killed because other runners held the memory
        self._shared, self._counted_at = 0, 0.0

    def above(self, amount: float) -> int:
        """Return the bytes that the runner holds if they exceed `amount`, and otherwise 0."""
        resident, now = self.processes.resident(), time.monotonic()
        if resident <= amount:
            return 0
        # Writing to a shared page takes memory, and changes no resident size.
        if resident - self._shared <= amount and now - self._counted_at < _RECOUNT_SECONDS:
            return 0
        held = self.processes.held()
        self._shared, self._counted_at = resident - held, now
        return held if held > amount else 0

    def kill(self, kill_reason: str) -> None:
        self.kill_reason = kill_reason
        self.processes.kill()


class MemoryWatchdog:
    """Watches all runners of one node, from a thread that lives while there are runners."""

    def __init__(self, node: NodeMemory) -> None:
        self._node = node
        self._memory_limits: list[MemoryLimit] = []
        self._seen: set[int] = set()
        self._newest = b""
        self._watching = False
        self._lock = threading.Lock()
        # tasks killed to make room for others retry one at a time
        self.second_try = threading.Lock()

    def limit(self, limit_gib: float | None) -> int:
        """Return the bytes at which a runner is killed."""
        total = self._node.total
        return int(total * DEFAULT_SHARE if limit_gib is None else min(limit_gib * GIB, total))

    def largest_case(self, limit_gib: float | None) -> int:
        """Mapped inputs do not count towards the default limit, but they must fit in the node."""
        return self._node.total if limit_gib is None else self.limit(limit_gib)

    def admit(self, runner: int, limit_gib: float | None) -> MemoryLimit:
        """Call it as soon as the runner has started, and `release` once it has gone."""
        with suppress(OSError):  # make the OOM killer choose the runner or its children first
            Path(f"/proc/{runner}/oom_score_adj").write_text("1000")
        limit = self.limit(limit_gib)
        memory_limit = MemoryLimit(ProcessTree(runner), limit, self._node.kernel_kills())
        with self._lock:
            self._memory_limits.append(memory_limit)
            self._seen, self._newest = set(), b""  # it may have a child already
            if not self._watching:
                threading.Thread(target=self._watch, name="samebits-memory", daemon=True).start()
                self._watching = True
        return memory_limit

    def release(self, memory_limit: MemoryLimit) -> None:
        with self._lock:
            self._memory_limits.remove(memory_limit)

    def why_killed(self, memory_limit: MemoryLimit) -> str:
        """Explain a runner's SIGKILL if memory caused it. Empty otherwise."""
        if not memory_limit.kill_reason and self._node.kernel_kills() > memory_limit.kernel_kills:
            return "was killed by SIGKILL, probably by the kernel for want of memory"
        return memory_limit.kill_reason

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not self._memory_limits:
                    self._watching = False
                    return
                with suppress(OSError):  # such as too many open files, which may pass
                    self._check()

    def _check(self) -> None:
        if (newest := newest_pid()) != self._newest or not newest:
            self._newest, pids = newest, all_pids()
            new_pids, self._seen = pids - self._seen, pids
            for each in self._memory_limits:
                each.processes.adopt(new_pids)
        for each in self._memory_limits:
            if each.kill_reason:
                each.processes.kill()  # any process that it started while being killed
            elif each.above(each.limit):
                each.kill(f"was killed at its memory limit of {_gib(each.limit)}")
        left = self._node.left()
        if left < max(_MARGIN_SHARE * self._node.total, _LEAST_MARGIN):
            self._kill_largest(max(left, 0))

    def _kill_largest(self, left: int) -> None:
        if any(each.kill_reason and each.processes.resident() for each in self._memory_limits):
            return  # a killed runner is still freeing its memory
        largest = max(self._memory_limits, key=lambda each: each.processes.resident())
        if not largest.kill_reason and (held := largest.above(left)):
            largest.evicted = len(self._memory_limits) > 1
            largest.kill(
                f"was killed as the largest ({_gib(held)}) on a node that was running out of "
                f"memory ({_gib(left)} of {_gib(self._node.total)} to spare)"
            )


def _gib(size: int) -> str:
    return f"{float(f'{size / GIB:.3g}'):g} GiB"
