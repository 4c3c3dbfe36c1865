"""Writes finished observations to the store, those of many devices in one transaction."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from samebits.records import Check, Status
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.store import Store
from samebits_daemon.sweep.progress import Progress


@dataclass
class Recorded:
    read_back: dict[tuple[str, str], Flags] = field(default_factory=dict)  # by device and config
    skipped: dict[str, dict[str, None]] = field(default_factory=dict)  # case ids, by variant
    ran: set[tuple[str, Check]] = field(default_factory=set)  # (case id, check), ok on some device
    # By device: the total time of its observations, and how many runners shared the work.
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    runners: dict[str, int] = field(default_factory=dict)

    def add(self, ended: Sequence[Observed]) -> None:
        ok = Status.OK
        self.ran.update([(each.case, each.check) for each in ended if each.status is ok])
        for observed in ended:
            self.seconds[observed.device] += observed.seconds
            for name, _ in observed.runs.skipped:
                self.skipped.setdefault(name, {})[observed.case] = None


@dataclass
class _Unwritten:
    steps: int = 0
    ended: list[Observed] = field(default_factory=list)
    read_back: dict[tuple[str, str], Flags] = field(default_factory=dict)


class ObservationWriter:
    """Safe to share between threads. A sweep's progress shows only what has been written."""

    def __init__(self, store: Store, progress: Progress, recorded: Recorded) -> None:
        self._store, self._progress, self._recorded = store, progress, recorded
        self._unwritten = _Unwritten()
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def note_flags(self, device: str, config: str, flags: Flags) -> None:
        """Queue the flags. They are written no later than the observations made under them."""
        with self._adding:
            if (device, config) not in self._recorded.read_back:
                self._recorded.read_back[device, config] = flags
                self._unwritten.read_back[device, config] = flags

    def add(self, steps: int, ended: Sequence[Observed]) -> None:
        """Return once the observations are written, by this thread or by another."""
        # runners that a stopping daemon kills must not be recorded as crashed
        self._progress.raise_if_interrupted()
        with self._adding:
            ours = self._unwritten
            ours.steps += steps
            ours.ended += ended
        with self._writing:
            if ours is self._unwritten:
                with self._adding:
                    self._unwritten = _Unwritten()
                self._write(ours)

    def _write(self, due: _Unwritten) -> None:
        try:
            if due.ended or due.read_back:
                self._store.evidence.add_observations(
                    self._progress.sweep.id, due.ended, due.read_back
                )
        except BaseException as error:
            self._progress.abort(error)  # other threads had observations in this write too
            raise
        self._recorded.add(due.ended)
        self._progress.advance(due.steps, [observed.status for observed in due.ended])
