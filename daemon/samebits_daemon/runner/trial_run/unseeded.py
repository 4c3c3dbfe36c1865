"""Finds the global generators that a workload draws from without seeding them.

samebits seeds them before each call. The user's own program may not, and then differs on every run.
"""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from samebits import errors
from samebits_daemon.model.cases import Draw
from samebits_daemon.torch_core.captured import is_users
from samebits_daemon.torch_core.seeding import seed_everything

_STATES: dict[str, Callable[[], int]] = {
    "torch": lambda: hash(torch.get_rng_state().numpy().tobytes()),
    "numpy.random": lambda: hash(tuple(np.asarray(x).tobytes() for x in np.random.get_state())),
    "random": lambda: hash(random.getstate()),
}
_OURS = (f"{Path(errors.__file__).parent}/", f"{Path(__file__).parents[2]}/")
_MOST_LINES = 50_000  # a later draw is still found, but without its line


def unseeded_draws(call: Callable[[], object]) -> tuple[Draw, ...]:
    """The first draw from each generator that the workload has not seeded.

    A generator that it has seeded has the same state whatever seed samebits gave it.
    """
    ours, other = _Changes(call, seed=0), _Changes(call, seed=1)
    first = (
        next((draw for state, draw in changes.items() if state not in other.found[name]), None)
        for name, changes in ours.found.items()
    )
    return tuple(draw for draw in first if draw)


class _Changes:
    """The states that each generator takes in one call, with the user's line that gave each."""

    def __init__(self, call: Callable[[], object], seed: int) -> None:
        seed_everything(seed)
        self._initial = {name: state() for name, state in _STATES.items()}
        self.found: dict[str, dict[int, Draw]] = {name: {} for name in _STATES}
        self._source, self._in_eval, self._lines = "", False, 0
        earlier = sys.gettrace()
        sys.settrace(self._trace)
        try:
            call()
        finally:
            sys.settrace(earlier)
        self._look()

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if not _is_workloads(frame):
            return None
        self._look()
        self._lines += 1
        running: FrameType | None = frame
        if event == "return":  # the rest of the caller's line runs next
            running = frame.f_back
            while running and not _is_workloads(running):
                running = running.f_back
        if self._lines > _MOST_LINES:
            sys.settrace(None)
            running = None
        self._source, self._in_eval = _described(running) if running else ("", False)
        return self._trace

    def _look(self) -> None:
        for name, read in _STATES.items():
            if (state := read()) != self._initial[name]:
                self.found[name].setdefault(state, Draw(name, self._source, self._in_eval))


def users_line() -> str:
    """The FILE:LINE in a user's code that is running now, or ""."""
    frame: FrameType | None = sys._getframe()
    while frame and not _is_workloads(frame):
        frame = frame.f_back
    return _described(frame)[0] if frame else ""


def _is_workloads(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return is_users(file) and not file.startswith((*_OURS, "<frozen", "<string>"))


def _described(frame: FrameType) -> tuple[str, bool]:
    code = frame.f_code
    # The innermost module decides, also where it draws in a function that it calls.
    caller: FrameType | None = frame
    while caller and caller.f_code is not torch.nn.Module._call_impl.__code__:
        caller = caller.f_back
    in_eval = caller is not None and not caller.f_locals["self"].training
    return f"{Path(code.co_filename).name}:{frame.f_lineno}", in_eval
