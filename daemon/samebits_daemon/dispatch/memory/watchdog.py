"""Kills a runner that passes its memory limit, or that is about to exhaust its node.

It measures, since the kernel cannot be asked to enforce: CUDA and ROCm reserve far more address
space than they use, which RLIMIT_AS refuses, and few nodes let us make cgroups.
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
# A node is short of memory once less is left than this, and than a runner holds.
_MARGIN_SHARE, _LEAST_MARGIN = 0.03, GIB // 4


class MemoryLimit:
    """One runner's memory."""

    def __init__(self, family: ProcessTree, limit: int, kernel_kills: int) -> None:
        self.family, self.limit, self.kernel_kills = family, limit, kernel_kills
        self.verdict = ""  # why the watch killed it
        self.many_threads = False  # whether that was for want of memory that other runners held
        self._shared, self._counted_at = 0, 0.0

    def above(self, amount: float) -> int:
        """What it holds, if that is more than `amount`, or else 0."""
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
    """One for a node. It has a thread while there are runners."""

    def __init__(self, node: NodeMemory) -> None:
        self._node = node
        self._allowances: list[MemoryLimit] = []
        self._seen: set[int] = set()
        self._newest = b""
        self._watching = False
        self._lock = threading.Lock()
        self.second_try = threading.Lock()  # for the tasks that were crowded out, one at a time

    def admit(self, runner: int, limit_gib: float | None) -> MemoryLimit:
        """Call it as soon as the runner has started, and `release` once it has gone."""
        with suppress(OSError):  # should the kernel act first, it takes the runner or its child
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
        """Of a runner that SIGKILL ended: how memory came into it, or ""."""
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
                each.family.kill()  # what it started as it was killed
            elif each.above(each.limit):
                each.kill(f"was killed at its memory limit of {_gib(each.limit)}")
        left = self._node.left()
        if left < max(_MARGIN_SHARE * self._node.total, _LEAST_MARGIN):
            self._relieve(max(left, 0))

    def _relieve(self, left: int) -> None:
        if any(each.verdict and each.family.resident() for each in self._allowances):
            return  # that memory is on its way back
        largest = max(self._allowances, key=lambda each: each.family.resident())
        if not largest.verdict and (held := largest.above(left)):
            largest.many_threads = len(self._allowances) > 1
            largest.kill(
                f"was killed as the largest ({_gib(held)}) on a node that was running out of "
                f"memory ({_gib(left)} of {_gib(self._node.total)} to spare)"
            )


def _gib(size: int) -> str:
    return f"{float(f'{size / GIB:.3g}'):g} GiB"
