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

    def __init__(self, family: ProcessTree, limit: int, kernel_kills: int) -> None:
        self.family, self.limit, self.kernel_kills = family, limit, kernel_kills
        self.verdict = ""  # why the watchdog killed it
        self.many_threads = False  # whether it was killed because other runners held the memory
        self._shared, self._counted_at = 0, 0.0

    def above(self, amount: float) -> int:
        """Return the bytes that the runner holds if they exceed `amount`, and otherwise 0."""
        resident, now = self.family.resident(), time.monotonic()
        if resident <= amount:
            return 0
        # Writing to a shared page takes memory, and changes no resident size.
        if resident - self._shared <= amount and now - self._counted_at < _RECOUNT_SECONDS:
            return 0
        held = self.family.held()
        self._shared, self._counted_at = resident - held, now
        return held if held > amount else 0

    def kill(self, verdict: str) -> None:
        self.verdict = verdict
        self.family.kill()


class MemoryWatch:
    """Watches all runners of one node, from a thread that lives while there are runners."""

    def __init__(self, node: NodeMemory) -> None:
        self._node = node
        self._allowances: list[MemoryLimit] = []
        self._seen: set[int] = set()
        self._newest = b""
        self._watching = False
        self._lock = threading.Lock()
        # tasks killed to make room for others retry one at a time
        self.second_try = threading.Lock()

    def admit(self, runner: int, limit_gib: float | None) -> MemoryLimit:
        """Call it as soon as the runner has started, and `release` once it has gone."""
        with suppress(OSError):  # make the OOM killer choose the runner or its children first
            Path(f"/proc/{runner}/oom_score_adj").write_text("1000")
        total = self._node.total
        limit = total * DEFAULT_SHARE if limit_gib is None else min(limit_gib * GIB, total)
        allowance = MemoryLimit(ProcessTree(runner), int(limit), self._node.kernel_kills())
        with self._lock:
            self._allowances.append(allowance)
            self._seen, self._newest = set(), b""  # it may have a child already
            if not self._watching:
                threading.Thread(target=self._watch, name="samebits-memory", daemon=True).start()
                self._watching = True
        return allowance

    def release(self, allowance: MemoryLimit) -> None:
        with self._lock:
            self._allowances.remove(allowance)

    def why_killed(self, allowance: MemoryLimit) -> str:
        """Explain a runner's SIGKILL if memory caused it. Empty otherwise."""
        if not allowance.verdict and self._node.kernel_kills() > allowance.kernel_kills:
            return "was killed by SIGKILL, probably by the kernel for want of memory"
        return allowance.verdict

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not self._allowances:
                    self._watching = False
                    return
                with suppress(OSError):  # such as too many open files, which may pass
                    self._look()

    def _look(self) -> None:
        if (newest := newest_pid()) != self._newest or not newest:
            self._newest, pids = newest, all_pids()
            newcomers, self._seen = pids - self._seen, pids
            for each in self._allowances:
                each.family.adopt(newcomers)
        for each in self._allowances:
            if each.verdict:
                each.family.kill()  # any process that it started while being killed
            elif each.above(each.limit):
                each.kill(f"was killed at its memory limit of {_gib(each.limit)}")
        left = self._node.left()
        if left < max(_MARGIN_SHARE * self._node.total, _LEAST_MARGIN):
            self._relieve(max(left, 0))

    def _relieve(self, left: int) -> None:
        if any(each.verdict and each.family.resident() for each in self._allowances):
            return  # a killed runner is still freeing its memory
        largest = max(self._allowances, key=lambda each: each.family.resident())
        if not largest.verdict and (held := largest.above(left)):
            largest.many_threads = len(self._allowances) > 1
            largest.kill(
                f"was killed as the largest ({_gib(held)}) on a node that was running out of "
                f"memory ({_gib(left)} of {_gib(self._node.total)} to spare)"
            )


def _gib(size: int) -> str:
    return f"{float(f'{size / GIB:.3g}'):g} GiB"
