"""Tells which task a pool's worker is running. In the next launch, another worker may get it."""

import sys
from types import FrameType

_WORKERS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_process_worker")}


def worker_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _WORKERS:
        frame = frame.f_back
    return frame


def current_task(worker: FrameType) -> str:
    """Empty while the pool's initializer runs."""
    variables = worker.f_locals
    if "call_item" in variables:
        return str(variables["call_item"].work_id)
    return f"{variables['job']}.{variables['i']}" if "job" in variables else ""
