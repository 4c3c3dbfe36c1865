"""Writes finished observations to the store, those of many devices in one transaction."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain

from samebits.records import Check, Status
from samebits_daemon.dispatch.routines import Pending
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.outcomes import Block, Outcome
from samebits_daemon.store import Store
from samebits_daemon.sweep.progress import Progress

_GATHER_SECONDS = 0.1  # between transactions
_UNWRITTEN_MOST = 200_000  # steps


@dataclass
class Recorded:
    read_back: dict[tuple[str, str], Flags] = field(default_factory=dict)  # by device and config
    skipped: dict[str, dict[str, None]] = field(default_factory=dict)  # case ids, by variant
    ran: set[tuple[str, Check]] = field(default_factory=set)  # (case id, check), ok on some device
    # By device: the total time of its observations, and how many runners shared the work.
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    runners: dict[str, int] = field(default_factory=dict)

    def note(self, outcomes: Mapping[Outcome, int]) -> Counter[Status]:
        """Take note of these outcomes, each with its number of observations. Return the totals."""
        statuses: Counter[Status] = Counter()
        for each, count in outcomes.items():
            statuses[each.status] += count
            if each.status is Status.OK:
                self.ran.add((each.case, each.check))
            for name, _ in each.runs.skipped:
                self.skipped.setdefault(name, {})[each.case] = None
        return statuses


@dataclass
class _Unwritten:
    steps: int = 0
    taken: Future[None] = field(default_factory=Future)
    ended: list[Block] = field(default_factory=list)
    read_back: dict[tuple[str, str], Flags] = field(default_factory=dict)


class ObservationWriter:
    """Writes from a thread of its own, until it is closed. Safe to share between threads.

    A sweep's progress shows only what has been written.
    """

    def __init__(self, store: Store, progress: Progress, recorded: Recorded) -> None:
        self._store, self._progress, self._recorded = store, progress, recorded
        self._unwritten = _Unwritten()
        self._adding = threading.Lock()
        self._due, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="observations")
        self._thread.start()

    def note_flags(self, device: str, config: str, flags: Flags) -> None:
        """Queue the flags. They are written no later than the observations made under them."""
        with self._adding:
            if (device, config) not in self._recorded.read_back:
                self._recorded.read_back[device, config] = flags
                self._unwritten.read_back[device, config] = flags

    def add(self, steps: int, ended: Block) -> Pending | None:
        """Queue the observations. If the store has fallen far behind, return what to wait for."""
        # runners that a stopping daemon kills must not be recorded as crashed
        self._progress.raise_if_interrupted()
        with self._adding:
            ours = self._unwritten
            ours.steps += steps
            if ended.outcomes:
                ours.ended.append(ended)
        if not self._due.is_set():
            self._due.set()
        return ours.taken if ours.steps > _UNWRITTEN_MOST else None

    def close(self) -> None:
        """Write what is left. If a write failed, the sweep's progress has been aborted."""
        self._closed.set()
        self._due.set()
        self._thread.join()

    def _work(self) -> None:
        try:
            is_last = False
            while not is_last:
                self._due.wait()
                self._due.clear()
                is_last = self._closed.is_set()
                with self._adding:
                    due, self._unwritten = self._unwritten, _Unwritten()
                due.taken.set_result(None)
                self._write(due)
                self._closed.wait(_GATHER_SECONDS)
        except BaseException as error:
            self._progress.abort(error)

    def _write(self, due: _Unwritten) -> None:
        if due.ended or due.read_back:
            self._store.evidence.add_blocks(self._progress.sweep.id, due.ended, due.read_back)
        for block in due.ended:
            self._recorded.seconds[block.lane[0]] += sum(block.seconds)
        outcomes = Counter(chain.from_iterable(block.outcomes for block in due.ended))
        self._progress.advance(due.steps, self._recorded.note(outcomes).elements())
