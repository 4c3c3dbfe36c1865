"""The tracer as `samebits record` uses it. It adds the job's settings and state, and writes."""

import linecache
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits_daemon.model import recordings as kinds
from samebits_daemon.model.recordings import FAILED_SUFFIX, Request
from samebits_daemon.model.traces import RESULTS, Site
from samebits_daemon.recorder import pool_tasks, settings
from samebits_daemon.recorder.final_weights import FinalWeights
from samebits_daemon.recorder.generators import Generators
from samebits_daemon.recorder.job_mode import JobMode
from samebits_daemon.recorder.mode_stack import set_active
from samebits_daemon.recorder.ops_file import OpsFile
from samebits_daemon.torch_core.ops import tensors_in
from samebits_daemon.tracer.rows import Output
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tracer import Begun, Tracer, generator_checksum, unobserved

# A chunk is written when it has this many tensors or this age. A killed job loses only the last.
_MOST_TENSORS, _MOST_SECONDS = 8192, 0.5
T = TypeVar("T")


class Recorder(JobMode, Tracer):
    def __init__(self, request: Request, generators: Generators) -> None:
        self.request, self._generators = request, generators
        self._always = compile(request.always, "<samebits>", "exec")
        super().__init__(Sites())

    def restart(self) -> None:
        JobMode.restart(self)
        Tracer.restart(self)
        self._file: OpsFile | None = None
        self._written_at = 0.0
        self._running = 0  # ops that have begun and not ended. Their tickets must stay valid.
        self._facts: dict[tuple[str, str], str] = {}
        self._worker: FrameType | None = None
        self._task = ""
        self._models_by_thread: dict[int, str] = {}
        self._final = FinalWeights()

    def note_model_in_thread(self, name: str) -> None:
        self._models_by_thread[threading.get_ident()] = name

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

    def failure_path(self) -> Path:
        return self._path().with_suffix(FAILED_SUFFIX)

    def _path(self) -> Path:
        return (self._file or OpsFile(self.request.folder)).path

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

    def _set_writer(self, tensor: Tensor, writer: int) -> None:
        super()._set_writer(tensor, writer)
        self._final.on_write(tensor)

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

    def end_step(self, parameters: list[Tensor]) -> None:
        gradients = [each.grad for each in parameters if each.is_leaf and each.grad is not None]
        self._note_generators()
        self._note_settings()
        self._add_state(self.step, parameters, gradients)
        self._final.after_step(self.parts(parameters) if self.in_window else ())
        self._write()

    def _add_state(self, step: int, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        tickets = [self.digest(each, sketch=True) for each in self.parts(parameters)]
        tickets += [self.digest(each) for each in self.parts(gradients)]
        if self.in_window:
            tensors = zip(self.parts(parameters + gradients), tickets, strict=True)
            inputs = [self.input(tensor, ticket) for tensor, ticket in tensors]
            self.end(Begun(RESULTS, self.sites.here(), inputs, 0), [])
        self.rows.add_state(step, tickets)

    def _write(self, wait: bool = False) -> None:
        self._file = self._file or OpsFile(self.request.folder)
        with unobserved():
            self._file.add(self.rows.send(self.step), wait=wait)
        self._written_at = time.monotonic()

    def finish(self) -> None:
        if self._file or self.rows.op_count:
            self._note_generators()
            self._note_settings()
            for thread in self._models_by_thread.keys() - self._threads:
                self._note(kinds.THREAD, self._models_by_thread[thread], "")
            if self.in_window and (weights := list(self._final.changed())):
                self._add_state(kinds.FINAL, weights, [])
            self.rows.add_event(kinds.END)
            self._write(wait=True)

    def discard(self) -> None:
        super().discard()
        if self._file:
            self._file.path.unlink(missing_ok=True)

    def ranks_to_wait_for(self) -> str:
        world_size = self._facts.get((kinds.SETTING, "world_size"))
        return os.environ.get("LOCAL_WORLD_SIZE") or world_size or "1"
