"""A sweep's progress on standard error: a bar on a terminal, and a few plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from samebits.records import Sweep
from samebits_daemon.cli.streams import remark, silence
from samebits_daemon.report.words import one_line

_QUIET_SECONDS = 30


def _phase(sweep: Sweep) -> str:
    return one_line(sweep.phase or ("starting" if sweep.started_at else sweep.state))


def _steps(sweep: Sweep) -> str:
    return f"{sweep.steps_done:,} of {sweep.steps_total:,}" if sweep.steps_total else ""


class ProgressLog:
    """Prints a line when a phase begins, and then at most one every 30 seconds."""

    def __init__(self) -> None:
        self._phases: set[str] = set()
        self._said_at = 0.0
        self._lock = threading.Lock()

    def __call__(self, sweep: Sweep) -> None:
        if sweep.state.finished:
            return
        with self._lock:
            phase, now = _phase(sweep), time.monotonic()
            if phase not in self._phases or now - self._said_at > _QUIET_SECONDS:
                self._phases.add(phase)
                self._said_at = now
                remark(f"sweep {sweep.id}: {phase} {_steps(sweep)}")


@contextmanager
def progress() -> Iterator[Callable[[Sweep], None]]:
    """Yield a function to call whenever the sweep changes. Any thread may call it."""
    console = Console(stderr=True)
    if sys.stderr is None or not sys.stderr.isatty() or not console.is_interactive:
        yield ProgressLog()
        return
    bar = Progress(
        TextColumn("{task.description:<9}", markup=False),
        BarColumn(bar_width=30),
        TextColumn("{task.fields[steps]}", markup=False),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,  # the runners need the cores
        redirect_stdout=False,
    )
    task = bar.add_task("starting", total=None, steps="")

    def show(sweep: Sweep) -> None:
        if sweep.state.finished:
            return
        # The total must never be reached, or rich would stop the clock at the first phase's end.
        total = sweep.steps_total + 1e-3
        phase, steps = _phase(sweep), _steps(sweep)
        bar.update(task, description=phase, completed=sweep.steps_done, total=total, steps=steps)

    bar.start()
    try:
        yield show
    finally:
        try:
            bar.stop()
        except OSError:  # the terminal was closed
            with suppress(OSError):
                silence(sys.stderr)
