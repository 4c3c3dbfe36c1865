"""The tracer as `samebits record` uses it. It counts steps, keeps to the window, and writes."""

import linecache
import os
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits_daemon.model import recordings as kinds
from samebits_daemon.model.recordings import FAILED_SUFFIX, STOPPED_SUFFIX, Request
from samebits_daemon.model.traces import RESULTS, Site
from samebits_daemon.recorder import pool_tasks, settings
from samebits_daemon.recorder.generators import Generators
from samebits_daemon.recorder.mode_stack import set_active
from samebits_daemon.recorder.ops_file import OpsFile
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, tensors_in
from samebits_daemon.tracer.rows import Output
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tracer import Begun, Tracer, generator_checksum, unobserved

# A chunk is written when it has this many tensors or this age. A killed job loses only the last.
_MOST_TENSORS, _MOST_SECONDS = 8192, 0.5
T = TypeVar("T")
_FAKE = torch._C._TorchDispatchModeKey.FAKE


def _has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


class Recorder(Tracer):
    def __init__(self, request: Request, generators: Generators) -> None:
        self._request, self._generators = request, generators
        self._always = compile(request.always, "<samebits>", "exec")
        self.is_on = True
        super().__init__(Sites())

    def restart(self) -> None:
        super().restart()
        self.step = self._request.first_step
        self._file: OpsFile | None = None
        self._written_at = 0.0
        self._running = 0  # ops that have begun and not ended. Their tickets must stay valid.
        self._facts: dict[tuple[str, str], str] = {}
        self._worker: FrameType | None = None
        self._task = ""
        self._threads = {threading.get_ident()}
        self.models_by_thread: dict[int, str] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or `torch.compile` would run the job eagerly

    @property
    def in_window(self) -> bool:
        start, stop = self._request.start, self._request.stop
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

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wraps each op, from `begin` to `end`."""
        self.guarded(self._before_op)
        try:
            yield
        finally:
            self.guarded(self._after_op)

    def _before_op(self) -> None:
        if self._file is None:
            self._worker = pool_tasks.worker_frame()
        if self._worker and (task := pool_tasks.current_task(self._worker)) != self._task:
            worker = self._worker
            self.finish()
            self.restart()
            self._worker, self._task = worker, task
        self._running += 1

    def _after_op(self) -> None:
        self._running -= 1
        is_due = time.monotonic() - self._written_at > _MOST_SECONDS
        if is_due or len(self.rows.digests) > _MOST_TENSORS:
            self.flush()

    def flush(self) -> None:
        if self.rows.has_new_ops and not self._running:
            self._write()

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """A failure of the recorder ends the recording, and never the job."""
        try:
            return super().guarded(work, *args) if self.is_on else None
        except Exception:
            self.is_on = False
            with suppress(OSError):
                path = (self._file or OpsFile(self._request.folder)).path
                path.with_suffix(FAILED_SUFFIX).write_text(traceback.format_exc())
            return None

    def outside_mode(self, work: Callable[..., Any], *args: Any) -> Any:
        with unobserved():
            return self.guarded(work, *args)

    def begin(self, name: str, read: Iterable[Tensor], arguments: Any = ()) -> Begun:
        begun = super().begin(name, read, arguments)
        self._note_generators()
        if not self.rows.knows(begun.site):  # which is seldom, and enough to see what is set
            self._note_settings()
            self._note_source(begun.site)
        return begun

    def as_one_op(
        self, name: str, given: Sequence[Any], call: Callable[[], T], written: Callable[[T], Any]
    ) -> T:
        """Make the call with the mode off. `written` finds its tensors, given its result."""
        where = {"device": next((each.device for each in tensors_in(given)), None)}

        def begin() -> Begun:
            begun = self.begin(name, tensors_in(given), given)
            begun.generator = generator_checksum((), where)
            return begun

        def end(begun: Begun, result: T) -> None:
            if begun.generator == generator_checksum((), where):
                begun.generator = 0
            self.end(begun, self.outputs(tensors_in(written(result))))

        with self.running():
            begun, was_active = self.outside_mode(begin), set_active(self, False)
            try:
                result = call()
            finally:
                set_active(self, was_active)
            self.outside_mode(end, begun, result)
            return result

    def end(self, begun: Begun, outputs: list[Output]) -> None:
        if begun.inputs or outputs:
            super().end(begun, outputs)

    def _note_generators(self) -> None:
        for change in self._generators.changes():
            self.rows.add_event(*change)

    def _note_settings(self) -> None:
        exec(self._always, {"torch": torch})
        for name, value in settings.settings().items():
            self._note(kinds.SETTING, name, value)
        for name, value in (settings.identity() | {"task": self._task}).items():
            self._note(kinds.PROCESS, name, value)
        if self._worker is None:
            self._worker = pool_tasks.worker_frame()

    def _note_source(self, site: Site) -> None:
        file = site.source.rpartition(":")[0]
        if file and (kinds.SOURCE, file) not in self._facts:
            text = "".join(linecache.getlines(file)).encode(errors="replace")
            self._note(kinds.SOURCE, file, str(zlib.crc32(text)))

    def _note(self, kind: str, name: str, value: str) -> None:
        if self._facts.get((kind, name)) != value:
            self._facts[kind, name] = value
            self.rows.add_event(kind, name, value)

    def after_step(self, parameters: list[Tensor]) -> None:
        self.outside_mode(self._record_state, parameters)
        self.step += 1
        self._threads.add(threading.get_ident())
        set_active(self, self.in_window)
        request = self._request
        if request.end_job and request.stop is not None and self.step >= request.stop:
            self._wait_to_be_ended()

    def _record_state(self, parameters: list[Tensor]) -> None:
        gradients = [each.grad for each in parameters if each.is_leaf and each.grad is not None]
        self._note_generators()
        self._note_settings()
        tickets = [self.digest(each, sketch=True) for each in self.parts(parameters)]
        tickets += [self.digest(each) for each in self.parts(gradients)]
        if self.in_window:
            tensors = zip(self.parts(parameters + gradients), tickets, strict=True)
            inputs = [self.input(tensor, ticket) for tensor, ticket in tensors]
            self.end(Begun(RESULTS, self.sites.here(), inputs, 0), [])
        self.rows.add_state(self.step, tickets)
        self._write()

    def _write(self, wait: bool = False) -> None:
        self._file = self._file or OpsFile(self._request.folder)
        with unobserved():
            self._file.add(self.rows.send(self.step), wait=wait)
        self._written_at = time.monotonic()

    def finish(self) -> None:
        if self._file or self.rows.op_count:
            self._note_generators()
            self._note_settings()
            for thread in self.models_by_thread.keys() - self._threads:
                self._note(kinds.THREAD, self.models_by_thread[thread], "")
            self.rows.add_event(kinds.END)
            self._write(wait=True)

    def stop(self) -> None:
        """At the end of the process."""
        self.outside_mode(self.finish)
        self.is_on = False

    def discard(self) -> None:
        """Record nothing in this process."""
        self.is_on = False
        set_active(self, False)
        if self._file:
            self._file.path.unlink(missing_ok=True)

    def _wait_to_be_ended(self) -> None:
        """The launcher ends all processes at once. An exit here would fail the other ranks."""
        self.stop()
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        marker = (self._file or OpsFile(self._request.folder)).path.with_suffix(STOPPED_SUFFIX)
        ranks = os.environ.get("LOCAL_WORLD_SIZE") or self._facts.get((kinds.SETTING, "world_size"))
        marker.write_text(ranks or "1")
        while marker.exists() and Path(f"/proc/{self._request.launcher}").exists():
            time.sleep(0.1)
        os._exit(1)
