"""What recording and capturing share: counting a job's steps, and keeping to a window of them."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits_daemon.model.recordings import STOPPED_SUFFIX, Request
from samebits_daemon.recorder.mode_stack import set_active
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, OpMode
from samebits_daemon.tracer.tracer import unobserved

T = TypeVar("T")
_FAKE = torch._C._TorchDispatchModeKey.FAKE


def _has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


class JobMode(OpMode):
    """A dispatch mode whose `run` is given the real ops of the window's steps."""

    supports_higher_order_operators = True
    request: Request
    is_on = True

    def restart(self) -> None:
        """Begin again, as in a forked child."""
        self.step = self.request.first_step
        self.lock = threading.RLock()  # each card has a thread for its backward pass
        self._threads = {threading.get_ident()}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or `torch.compile` would run the job eagerly

    @property
    def in_window(self) -> bool:
        start, stop = self.request.start, self.request.stop
        return self.is_on and start <= self.step and (stop is None or self.step < stop)

    def __torch_dispatch__(
        self, func: Op, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if not self.sees_real_work():
            return func(*args, **(kwargs or {}))
        if any(map(_has_own_dispatch, types)) and isinstance(func, torch._ops.OpOverload):
            return NotImplemented  # a subclass such as DTensor goes first, and its ops come back
        with self.running():
            return self.run(func, args, kwargs or {})

    def sees_real_work(self) -> bool:
        """Nothing is computed while the compiler traces, or while a CUDA graph is captured."""
        return (
            self.in_window
            and self._is_followed_thread()
            and torch._C._get_dispatch_mode(_FAKE) is None
            and torch._guards.TracingContext.try_get() is None
            and not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def _is_followed_thread(self) -> bool:
        """torch also hands the mode to gloo's threads, whose ops come in no fixed order."""
        if torch._C._current_autograd_node() is not None:  # a card's backward pass has a thread
            self._threads.add(threading.get_ident())
        return threading.get_ident() in self._threads

    def running(self) -> AbstractContextManager[None]:
        """Wraps each op."""
        return nullcontext()

    def as_one_op(
        self, name: str, given: Sequence[Any], call: Callable[[], T], written: Callable[[T], Any]
    ) -> T:
        """Make a call that is not one of torch's ops. `written` finds a result's tensors."""
        raise NotImplementedError

    def note_model_in_thread(self, name: str) -> None:
        """Called in another thread than the first, when it calls a model of this class."""
        raise NotImplementedError

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """All the mode's own work goes through here. Its failure never fails the job."""
        try:
            with self.lock, torch._C.DisableTorchFunction():
                return work(*args) if self.is_on else None
        except Exception:
            self.is_on = False
            with suppress(OSError):
                self.failure_path().write_text(traceback.format_exc())
            return None

    def failure_path(self) -> Path:
        raise NotImplementedError

    def outside_mode(self, work: Callable[..., Any], *args: Any) -> Any:
        with unobserved():
            return self.guarded(work, *args)

    def after_step(self, parameters: list[Tensor]) -> None:
        self.outside_mode(self.end_step, parameters)
        self.step += 1
        self._threads.add(threading.get_ident())
        set_active(self, self.in_window)
        request = self.request
        if request.end_job and request.stop is not None and self.step >= request.stop:
            self.wait_to_be_ended()

    def end_step(self, parameters: list[Tensor]) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Write what is waiting, since the process may be killed soon."""

    def finish(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """At the end of the process."""
        self.outside_mode(self.finish)
        self.is_on = False

    def discard(self) -> None:
        """Watch nothing in this process."""
        self.is_on = False
        set_active(self, False)

    def ranks_to_wait_for(self) -> str:
        """How many processes must pass the window before the launcher ends the job."""
        return "1"

    def wait_to_be_ended(self) -> None:
        """The launcher ends all processes at once. An exit here would fail the other ranks."""
        self.stop()
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        marker = self.failure_path().with_suffix(STOPPED_SUFFIX)
        marker.write_text(self.ranks_to_wait_for())
        while marker.exists() and Path(f"/proc/{self.request.launcher}").exists():
            time.sleep(0.1)
        os._exit(1)
